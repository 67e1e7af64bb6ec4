"""A page costs seconds to open, so tests share one in each browser, and it is tidied after each."""

from contextlib import ExitStack, closing

import pytest

from baton.gateway.chat.loading import with_tower
from baton.model.checkpoint.reader import open_checkpoint
from tests.browser.chat.stand_in import SEEING, StandIn, loop_on_a_thread
from tests.browser.chat.visitor import PROBES, Visitor
from tests.support.browsers import WIDE
from tests.support.gateway.rig import load
from tests.support.tiny import tiny_vision_checkpoint


@pytest.fixture(scope="package")
def stand_in(smol_folder, tmp_path_factory):
    """It has SmolLM2's tokenizer, and a template with reasoning markers."""
    folder = tmp_path_factory.mktemp("text")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).symlink_to(smol_folder / name)
    turns = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    (folder / "chat_template.jinja").write_text("{# <think></think> #}" + turns + "<|im_start|>assistant\n")
    model = load(folder, vocab=49152, context=4096)
    tiny = tiny_vision_checkpoint(tmp_path_factory.mktemp("seeing"))
    seeing = with_tower(load(tiny, SEEING, context=4096), open_checkpoint(tiny))
    with loop_on_a_thread() as loop, closing(StandIn(loop, model, seeing)) as stand_in:
        stand_in.start()
        yield stand_in


@pytest.fixture(scope="package")
def tidy_users(browsers):
    """By browser. A user is here only between tests, and only if tidying worked."""
    with ExitStack() as contexts:
        yield {}, contexts


@pytest.fixture
def user(browser, browser_name, stand_in, tidy_users):
    """On the stand-in's page, at a plain http:// address that a browser does not trust."""
    users, contexts = tidy_users
    if not (user := users.pop(browser_name, None)):
        context = contexts.enter_context(browser.new_context(viewport=WIDE, reduced_motion="reduce"))
        context.set_default_timeout(60_000)
        context.add_init_script(PROBES)
        user = Visitor(context.new_page())
        user.page.goto(f"http://lan.example:{stand_in.port}/")
    user.look()  # it has watched the other browser's tests
    yield user.ready()
    stand_in.reset()
    assert user.faults == []
    user.tidy()
    users[browser_name] = user


@pytest.fixture
def visit(open_page, stand_in):
    """`visit(url)` opens a page in a new profile. `script` runs before the page does."""

    def visit(url, *, script="", clock=False, **options):
        def before(page):
            page.add_init_script(PROBES + script)
            if clock:
                page.clock.install()

        return Visitor(open_page(url, before=before, **options))

    yield visit
    stand_in.reset()
