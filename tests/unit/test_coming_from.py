"""The pages on coming from other servers: all that they say of Baton's names is so.

A table's first column is the other server's. Code anywhere else is Baton's.
"""

import re
import shlex

import pytest

from baton.cli.config.flags import UsageError, flag
from baton.cli.config.settings import ServeSettings
from baton.cli.main import VARIABLES, parse
from baton.gateway.api.common.fields import ROWS
from baton.protocol.defaults import RequestDefaults
from tests.unit.test_docs import FENCE, ROOT, prose

PAGES = [ROOT / f"docs/use/from-{name}.md" for name in ("ollama", "llama-cpp", "vllm")]
CODE = re.compile(r"`([^`\n]+)`")
ROUTE = re.compile(r"(GET|POST|DELETE) (/\S*)")
FIELDS = {*ServeSettings.model_fields, *RequestDefaults.model_fields}
FIELDS |= {name for name, rule in ROWS.items() if rule.honoured}
FOR_CLIENTS = {"OLLAMA_HOST=127.0.0.1:8000", "/v1"}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def code_in(page):
    """What Baton has, and what only the other server has."""
    ours, theirs = set(), set()
    for line in prose(page).splitlines():
        first, rest = line.split("|", 2)[1:] if line.startswith("|") else ("", line)
        is_same = rest.startswith(" The same") and ROUTE.search(first)
        (ours if is_same else theirs).update(CODE.findall(first))
        ours.update(CODE.findall(rest))
    return ours - FOR_CLIENTS, theirs - ours


def is_batons(code):
    if code.startswith("BATON_"):
        return code in VARIABLES
    if code in map(flag, ServeSettings.model_fields) or code in FIELDS:
        return True
    program, *words = shlex.split(f"baton serve {code}" if code.startswith("--") else code)
    try:
        return program == "baton" and bool(parse(words))
    except UsageError:
        return False


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Those that the pages name. The configuration is the one that they show."""
    [shown] = [text for page in PAGES for kind, text in FENCE.findall(page.read_text()) if kind == "toml"]
    (tmp_path / "baton.toml").write_text(shown)
    for name in ("chat.jinja", "keys.toml", "mmproj.gguf"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)


@every_page
def test_every_command_flag_variable_and_field_is_batons(page, files):
    ours = [code for code in code_in(page)[0] if not ROUTE.fullmatch(code)]
    assert len(ours) > 20
    assert [code for code in ours if not is_batons(code)] == []


@pytest.mark.parametrize(
    "code",
    ["--ctx-size", "--kv-quant q8_0", "--defaults '{\"temp\": 1}'", "baton run", "BATON_CTX", "n_probs"],
)
def test_what_baton_lacks_is_found(code):
    assert not is_batons(code)


@pytest.mark.parametrize("page", PAGES[1:], ids=lambda page: page.name)
async def test_batons_routes_are_served_and_the_others_are_not(page, gateway):
    async def served(codes):
        answers = {}
        for route in filter(None, map(ROUTE.fullmatch, codes)):
            async with gateway.http.request(*route.groups(), json={}) as response:
                answers[route[0]] = (
                    response.status != 405 and "There is no route" not in await response.text()
                )
        assert answers
        return answers

    ours, theirs = code_in(page)
    assert [route for route, is_so in (await served(ours)).items() if not is_so] == []
    assert [route for route, is_so in (await served(theirs)).items() if is_so] == []
