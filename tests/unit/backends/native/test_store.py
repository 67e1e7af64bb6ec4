"""The cache of packed weights: used when whole, and rebuilt otherwise."""

import os
import subprocess
import sys

import numpy as np
import pytest
from structlog.testing import capture_logs

from baton.backends.native import store
from baton.backends.native.store import PackedStore
from baton.protocol.sampling import Sampling
from tests.support.direct import generate, load
from tests.support.servers import ROOT
from tests.support.tiny import tiny_checkpoint

pytestmark = pytest.mark.usefixtures("empty_cache")
PART = np.random.default_rng(0).integers(256, size=5000, dtype=np.uint8)


def fetch(checkpoint="abc", name="part", lazy=False):
    """Whether the part had to be built."""
    built = []
    (fetched,) = PackedStore(checkpoint).fetch(
        name, len(PART), lambda: built.append(1) or np.split(PART, [7]), lazy=lazy
    )
    assert np.array_equal(fetched, PART)
    return bool(built)


@pytest.fixture
def file(tmp_path):
    assert fetch()
    return tmp_path / "cache/packed/abc/part"


def test_a_later_start_maps_the_file(file):
    assert not fetch()
    assert file.read_bytes()[len(PART) :][:12] == b"BATONPAK\x01\0\0\0"


DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[:-1],
    "a bit flipped": lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:],
    "zeroed": lambda data: bytes(len(data)),
    "another format version": lambda data: data.replace(b"BATONPAK\x01", b"BATONPAK\x02"),
    "text in front": lambda data: b"\xef\xbb\xbf" + data,
}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_rebuilt(file, damage, lazy):
    assert not fetch(lazy=lazy)
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert fetch(lazy=lazy)
    assert not fetch(lazy=lazy)


def test_a_lazy_part_is_not_read_again_while_its_file_is_unchanged(file, monkeypatch):
    assert not fetch(lazy=True)
    monkeypatch.setattr(store, "_seal", lambda *_: pytest.fail("the part was read"))
    assert not fetch(lazy=True)


def test_a_file_of_another_part_or_arithmetic_is_rebuilt(file, monkeypatch):
    os.link(file, file.with_name("other"))
    assert fetch(name="other")
    monkeypatch.setattr(store, "ARITHMETIC_VERSION", 0)
    assert fetch()


def test_a_cache_that_cannot_be_written_costs_a_warning(tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder would be")
    with capture_logs() as logs:
        assert fetch()
    assert "BATON_CACHE" in logs[0]["event"]


def test_a_file_that_was_never_checked_is_kept_only_if_the_weights_pack_to_it(file):
    checked, inode = file.with_name("part.checked"), file.stat().st_ino
    checked.unlink()
    assert fetch() and not fetch()
    assert file.stat().st_ino == inode

    file.unlink()
    PackedStore("abc").fetch("part", len(PART), lambda: [PART[::-1].copy()])  # sealed, but another model's
    checked.unlink()
    assert fetch() and not fetch()


def open_to_others(root):
    return [path for path in (root, *root.rglob("*")) if path.stat().st_mode & 0o077]


@pytest.fixture
def no_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def test_the_cache_is_its_owners_alone_even_one_that_was_not(tmp_path, no_umask):
    folder, root = tiny_checkpoint(tmp_path / "model", tokenizer=False), tmp_path / "cache"
    load(folder, quant="int8")
    assert list(root.glob("packed/*/layer-0.int8")) and not open_to_others(root)

    (root / "digests/tmpab12cd_9").touch()
    for path in (root, *root.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    load(folder)
    assert not open_to_others(root) and not list(root.rglob("tmp*"))


def test_a_folder_with_other_uses_keeps_its_mode(tmp_path, no_umask):
    (tmp_path / "cache/notes").mkdir(parents=True)
    assert fetch() and not fetch()
    assert open_to_others(tmp_path / "cache") == [tmp_path / "cache", tmp_path / "cache/notes"]


def test_files_that_are_not_batons_are_left_alone(tmp_path, no_umask):
    (other := tmp_path / "cache/packed/project").mkdir(parents=True)
    files = [other / "run.sh", other.parent / "tmpl.txt"]
    for path in files:
        path.touch(0o755)
    assert fetch()
    assert [path.stat().st_mode & 0o777 for path in files] == [0o755] * 2


def test_a_disk_that_takes_no_byte_is_left_with_no_partial_file(tmp_path):
    folder = tiny_checkpoint(tmp_path / "model", tokenizer=False)
    code = (
        "import resource, sys; from tests.support.direct import load;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); load(sys.argv[1], quant='int8')"
    )
    subprocess.run([sys.executable, "-B", "-c", code, folder], cwd=ROOT, check=True, capture_output=True)
    assert {path.suffix for path in (tmp_path / "cache").rglob("*") if path.is_file()} == {".lock"}


def test_mapped_weights_give_the_bits_of_freshly_packed_ones(tmp_path, monkeypatch):
    folder = tiny_checkpoint(tmp_path / "model", "mixtral", tokenizer=False)

    def output():
        return generate(*load(folder, quant="int4"), range(20), Sampling(max_tokens=4, logprobs=2))

    first, second = output(), output()
    monkeypatch.setenv("BATON_CACHE", str(folder / "config.json"))
    assert first == second == output()
