"""Defaults in the configuration file and in flags, on their way to the gateway."""

import pytest

from baton.cli.config.default_tables import MOST_KIB
from baton.cli.config.flags import UsageError
from baton.cli.config.settings import GatewaySettings, to_environment
from baton.cli.main import parse
from baton.cli.serve.layout import decide_defaults, lay_out
from tests.support.tiny import tiny_checkpoint

MODEL = '[[models]]\nmodel = "org/a"\n'
FILE = """
on_demand = true

[defaults]
max-tokens = 50
temperature = 1

[[models]]
model = "./a"
alias = "plain"
[models.defaults]
temperature = 0.5
[models.aliases."v1.5"]
system = '''Première ligne.
A "second" line, with \\ and ${HOME}.'''
stop = "x"

[[models]]
model = "./b"
defaults = { thinking = false }
aliases = { deep = { reasoning_effort = "high" } }

[[models]]
model = "org/later"
on_demand = true
defaults.seed = 1
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, *flags, encoding="utf-8"):
        (tmp_path / "b.toml").write_text(text, encoding)
        return parse(["serve", "--config", "b.toml", *flags])[1]

    return read


def test_each_table_reaches_a_gateway_in_another_process(read, tmp_path, monkeypatch):
    for name in "ab":
        tiny_checkpoint(tmp_path / name, num_hidden_layers=1)
    settings = read(FILE, "--port", "0", encoding="utf-16")
    for name, value in to_environment(lay_out(decide_defaults(settings)).gateway).items():
        monkeypatch.setenv(name, value)
    gateway = GatewaySettings()
    first, second, later, other = map(gateway.announced, ("./a", "./b", "org/later", "org/other"))
    shared = {"max_tokens": 50, "temperature": 1}
    assert [each.model_defaults.given for each in (first, second, later, other)] == [
        shared | {"temperature": 0.5},
        shared | {"thinking": False},
        shared | {"seed": 1},
        shared,
    ]
    assert (first.aliases, second.aliases, other.aliases) == (("plain", "v1.5"), ("deep",), ())
    system = 'Première ligne.\nA "second" line, with \\ and ${HOME}.'
    assert first.alias_defaults["v1.5"].given == {"system": system, "stop": ("x",)}


def test_a_catch_all_alias_goes_with_loading_on_demand(read):
    assert read(MODEL + 'aliases."*".seed = 1', "--on-demand").aliases == ("*",)


def test_flags_hold_the_same_tables_as_json(read):
    settings = read(
        MODEL + "defaults.seed = 1", "--model-defaults", '{"seed": 2}', "--alias-defaults", '{"a": {}}'
    )
    assert (settings.model_defaults.given, settings.aliases) == ({"seed": 2}, ("a",))
    with pytest.raises(UsageError, match="--defaults, in `top_p`: input should be less than or equal to 1"):
        read(MODEL, "--defaults", '{"top_p": 2}')
    with pytest.raises(UsageError, match="--defaults 'top_p=1': it must be a JSON object"):
        read(MODEL, "--defaults", "top_p=1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MODEL + "temperature = 1", "`temperature` is a default. Put it under a line [models.defaults]."),
        ('system = "a"', "`system` is a default. Put it under a line [defaults]."),
        (
            "[defaults]\ntemprature = 1",
            "[defaults]: `temprature` is not a default. Did you mean `temperature`?",
        ),
        ("[defaults]\nnum_predict = 1", "Did you mean `max_tokens`?"),
        (MODEL + '[models.defaults]\nquant = "int8"', "Other settings go above this table."),
        (
            MODEL + '[models.aliases."a*"]\ntop_p = 2',
            'table 1, [models.aliases."a*"]: `top_p` = 2: input should be less',
        ),
        (MODEL + "[models.aliases.v1.5]\ntop_p = 1", "Put a name that has a dot in quotes"),
        (MODEL + "[models.aliases]\ntop_p = 1", "needs a line [models.aliases.NAME]"),
        (MODEL + '[models.aliases." "]', "must be one line of text"),
        (MODEL + "defaults = 1", "need a line [models.defaults]"),
        ("[defaults]\ntemperature = true", "`temperature` = True"),
        ("[defaults]\ntemperature = nan", "finite number"),
        ("[defaults]\nmax_tokens = 0", "1 or more, or -1 for no limit"),
        ('[defaults]\nthinking = "high"', "A level goes in `reasoning_effort`."),
        ('[defaults]\nstop = [""]', "at least 1 character"),
        ("[defaults]\ntop-k = 1\ntop_k = 2", "given twice"),
        (f'[defaults]\nsystem = "{"a" * MOST_KIB * 1024}"', f"for all together is {MOST_KIB} KiB"),
        (
            MODEL + '[models.aliases.x]\n[[models]]\nmodel = "org/b"\nalias = "x"',
            "'x' of org/b already means org/a",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_with_its_place(read, text, message):
    with pytest.raises(UsageError, match=r"^b\.toml") as refusal:
        read(text)
    assert message in str(refusal.value)
