"""How `baton chat` reads its argument, and what is typed."""

import pytest

from baton.cli.client.entries import ChatEntry
from baton.cli.main import parse


@pytest.mark.parametrize(
    ("typed", "entry"),
    [
        ("  hello ", (None, "hello", False)),
        ("/Help", ("/help", "", False)),
        ("/", ("/", "", False)),
        ("/modle  small", ("/modle", "small", False)),
        ("/etc/hosts is what?", (None, "/etc/hosts is what?", False)),
        ("/* a comment */", (None, "/* a comment */", False)),
        ('"""', (None, "", True)),
        ('"""one\ntwo', (None, "one\ntwo", True)),
        ('"""\n  one\n\n/two\n"""', (None, "  one\n\n/two", False)),
        ('"""/help"""', (None, "/help", False)),
        ('"""Sorts.""" is a docstring', (None, '"""Sorts.""" is a docstring', False)),
        ('/system """be\nbrief', ("/system", "be\nbrief", True)),
    ],
)
def test_an_entry_is_a_message_or_a_command(typed, entry):
    assert ChatEntry.parse(typed) == entry


@pytest.mark.parametrize(
    "url", ["http://box", "HTTPS://box/v1", "box:8000", "10.0.0.2", "[::1]:80/v1", "localhost"]
)
def test_an_address_names_the_server(url):
    _, settings = parse(["chat", url, "--model", "m"])
    assert (settings.url, settings.model) == (url, "m")


@pytest.mark.parametrize(
    "model",
    [
        "llama3.2",
        "smollm2:135m",
        "a/b",
        "a/b:Q4_K_M",
        "a/b:4",
        "https://hf.co/a/b",
        "./m.gguf",
        "../m",
        "/m",
        ".",
    ],
)
def test_any_other_argument_names_the_model(model):
    _, settings = parse(["chat", model])
    assert (settings.url, settings.model) == (None, model)
