"""Which words of a message stand for images, and what is read of them."""

import os
import shlex

import pytest

from baton.cli.client.attachments import AttachedImage, missed_names, named_files, paths_of
from baton.cli.main import parse
from baton.gateway.images.spec import MAX_FILE_BYTES
from baton.protocol.errors import SetupError

SHOT = "Screen Shot (1) at 9.41\u202fAM.PNG"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("a.png", "b.jpeg", SHOT, "it's.webp", "notes.txt"):
        (tmp_path / name).write_bytes(b"GIF89a")
    (tmp_path / "folder.png").mkdir()
    os.mkfifo(tmp_path / "pipe.png")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("before", "path", "after", "name"),
    [
        ("What's in ", "./a.png", "? It's odd.", "a.png"),
        ("What is this?", "~/b.jpeg", "", "b.jpeg"),
        ("/usr is full (", "{}/a.png", ").", "a.png"),
        ("", f"'{{}}/{SHOT}'", " please", SHOT),
        ("", f'"~/{SHOT}"', "", SHOT),
        ("Read ", f"{{}}/{SHOT}", " aloud", SHOT),
        ("Read ", "{}/Screen\\ Shot\\ \\(1\\)\\ at\\ 9.41\u202fAM.PNG", " ", SHOT),
        ("", "file://{}/Screen%20Shot%20(1)%20at%209.41%E2%80%AFAM.PNG", "", SHOT),
        ("", shlex.quote("./it's.webp"), " isn't", "it's.webp"),
        ("", "./it\\'s.webp", "", "it's.webp"),
        ("", "./it's.webp", "", "it's.webp"),
    ],
)
def test_a_path_is_found_however_a_terminal_writes_it(before, path, after, name, tmp_path):
    text = before + path.format(tmp_path) + after
    [found] = named_files(text)
    assert os.path.samefile(found.path, name)
    assert (text[: found.start], text[found.end :]) == (before, after)
    assert list(missed_names(text, [found])) == []


@pytest.mark.parametrize(
    "text",
    [
        "./notes.txt",
        "./a.png.bak",
        "`./a.png`",
        "--out=./a.png",
        '<img src="./a.png">',
        "https://example.com{}/a.png",
        "host:{}/a.png",
        "file://host{}/a.png",
        "./*.png",
        "./folder.png",
        "./pipe.png",
        "./\0.png",
        "~\0/a.png",
    ],
)
def test_any_other_word_is_text(text, tmp_path):
    assert named_files(f"see {text.format(tmp_path)} now") == []


def test_a_near_miss_is_pointed_out_and_a_mere_name_is_not():
    text = "./a.png, b.jpeg, ./typo.png, logo.png or ~/b.jpeg"
    found = named_files(text)
    assert [os.path.basename(each.path) for each in found] == ["a.png", "b.jpeg"]
    assert list(missed_names(text, found)) == [
        "b.jpeg is sent as text. For the image, write ./b.jpeg",
        "./typo.png is not a file, so it is sent as text",
    ]


def test_the_command_takes_one_bare_path_or_several_quoted():
    assert paths_of(SHOT) == [SHOT]
    assert paths_of(f"a.png '{SHOT}'") == ["a.png", SHOT]


@pytest.mark.parametrize(
    ("head", "size", "reason"),
    [
        (b"\0\0\0\x18ftypheic", 100, "is a HEIC file"),
        (b"-----BEGIN PRIVATE KEY-----", 100, "is not a PNG, JPEG, WebP or GIF file"),
        (b"GIF89a", MAX_FILE_BYTES + 1, "is over the limit of 64 MiB"),
    ],
)
def test_a_file_that_the_server_would_refuse_is_not_sent(head, size, reason, tmp_path):
    (tmp_path / "x\x1b.png").write_bytes(head)
    os.truncate("x\x1b.png", size)
    with pytest.raises(SetupError, match=f"^x.png {reason}"):
        AttachedImage.read("x\x1b.png")


def test_no_variable_names_an_image(monkeypatch):
    monkeypatch.setenv("BATON_IMAGE", "a.png")
    monkeypatch.setenv("BATON_SEED", "7")
    assert (parse(["chat"])[1].image, parse(["chat"])[1].seed) == ([], 7)
    assert parse(["chat", "--image", "b.jpeg", "--image", SHOT])[1].image == ["b.jpeg", SHOT]
