"""The header's reader against the `gguf` package, and on files that are not what they claim."""

import io
import random
import struct
import time

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGUFReader, GGUFValueType

from baton.model.errors import ModelError
from baton.model.gguf.header import read_header
from tests.support.gguf.writer import write_gguf

STRING, ARRAY, U8, U32 = GGUFValueType.STRING, GGUFValueType.ARRAY, GGUFValueType.UINT8, GGUFValueType.UINT32


def text(value):
    data = value if isinstance(value, bytes) else value.encode()
    return struct.pack("<Q", len(data)) + data


def key(name, kind, data):
    return text(name) + struct.pack("<I", kind) + data


def array(kind, count, data=b""):
    return struct.pack("<IQ", kind, count) + data


def tensor(name="a", shape=(32,), kind=0, offset=0):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def raw(keys=(), tensors=(), *, version=3, counts=None, data=1024):
    opening = b"GGUF" + struct.pack("<IQQ", version, *(counts or (len(tensors), len(keys))))
    return b"".join([opening, *keys, *tensors, bytes(data)])


def parse(data):
    return read_header(io.BytesIO(data), "m.gguf")


@pytest.mark.parametrize("alignment", [8, 32, 4096])
def test_keys_and_tensors_are_those_that_the_gguf_package_reads(tmp_path, alignment):
    numbers = {f"n.{kind.name}": (1, kind) for kind in GGUFValueType if kind not in (STRING, ARRAY)}
    others = {"low": -5, "text": "naïve", "floats": [0.1, -2.0], "words": ["", "é"], "flags": [True, False]}
    tensors = {
        kind.name: (kind.name, np.zeros((2, 3, 256 // weights * size), np.uint8))
        for kind, (weights, size) in GGML_QUANT_SIZES.items()
    }
    metadata = {"general.architecture": "llama", "general.alignment": alignment} | numbers | others
    path = write_gguf(tmp_path / "m.gguf", metadata, tensors)
    ours, theirs = parse(path.read_bytes()), GGUFReader(path)
    fields = {name: field.contents() for name, field in theirs.fields.items() if not name.startswith("GGUF.")}
    assert repr(dict(ours.metadata)) == repr(fields)
    assert [(e.name, e.ggml_type, e.shape[::-1], e.offset, e.nbytes) for e in ours.tensors.values()] == [
        (t.name, t.tensor_type.name, tuple(t.shape), t.data_offset, t.n_bytes) for t in theirs.tensors
    ]


def test_version_2_and_nested_arrays_are_read():
    nested = array(ARRAY, 2, array(U8, 2, b"\1\2") + array(STRING, 1, text("x")))
    assert parse(raw([key("k", ARRAY, nested)], version=2)).metadata["k"] == [[1, 2], ["x"]]


@pytest.mark.parametrize("seed", range(8))
def test_strings_of_any_bytes_come_back_as_they_are(seed):
    rng = random.Random(seed)
    odd = [b"", b"\0", b"\0x", b"a\0", text(b"x"), text(b"x") * 3, b"\xff\xfe", b"\xe2\x82", b"y" * 256]
    rate = rng.choice([0, 0.001, 0.02, 1])
    count = rng.choice([256, 257, 700, 20_000])
    words = [rng.choice(odd) if rng.random() < rate else b"w%d" % index for index in range(count)]
    words[rng.randrange(count)] = b"z" * rng.choice([1, 3_000_000])
    # What follows the array looks like one more of its strings.
    keys = [
        key("words", ARRAY, array(STRING, count, b"".join(map(text, words)))),
        key("k", STRING, text("v")),
    ]
    metadata = parse(raw(keys)).metadata
    assert [word.encode("utf-8", "surrogateescape") for word in metadata["words"]] == words
    assert metadata["k"] == "v"


def test_a_large_vocabulary_is_stepped_over_in_a_fraction_of_the_time_to_decode_it():
    data = raw([key("words", ARRAY, array(STRING, 300_000, (text("a word") + text("x")) * 150_000))])
    start = time.process_time()
    metadata = parse(data).metadata
    assert "words" in metadata
    opened = time.process_time()
    assert len(metadata["words"]) == 300_000
    assert opened - start < time.process_time() - opened


FLAG = key("k", U8, b"\1")
BAD = [
    (b"", "is empty"),
    (b"GG", "truncated"),
    (b"tjgg\3\0\0\0", "GGML format"),
    (b"lmgg", "GGML format"),
    (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
    (b"\n<!DOCTYPE html>", "web page"),
    (b"Entry not found", "begins with b'Entr'"),
    (raw(version=1), "version 1,.*Convert"),
    (raw(version=4), "version 4,.*newer"),
    (raw(version=3 << 24), "big-endian"),
    (raw(counts=(2**63, 0)), "claims 9,223,372,036,854,775,808 tensors"),
    (raw(counts=(0, 2**40)), "keys, and the limit is 65,536"),
    (raw([struct.pack("<Q", 2**62)]), "bytes in a key"),
    (raw([key("a\x1b[2J", U8, b"\1")]), r"a key is 'a\\x1b"),
    (raw([key("k", STRING, struct.pack("<Q", 2**62))]), "bytes in k"),
    (raw([key("k", STRING, struct.pack("<Q", 2**27))]), "truncated"),
    (raw([key("k", ARRAY, array(U32, 2**61))]), "values in k"),
    (raw([key("k", ARRAY, array(STRING, 2**22))]), "truncated"),
    (raw([key("k", ARRAY, array(STRING, 999, b"\xff" * 8))]), "strings of k run past"),
    (raw([key("k", ARRAY, array(STRING, 999, text("x") * 255 + b"\xff" * 8))]), "strings of k run past"),
    (raw([key("k", ARRAY, array(ARRAY, 1) * 5000)]), "more than 4 deep"),
    (raw([key("k", ARRAY, array(ARRAY, 2**20))]), "65,536 nested arrays"),
    (raw([key("k", 13, b"")]), "value type 13"),
    (raw([FLAG, FLAG]), "the key k twice"),
    (raw([key("general.alignment", U32, bytes(4))]), "not a power of two"),
    (raw([key("general.alignment", STRING, text("32"))]), "not a power of two"),
    (raw([], [tensor(), tensor(offset=128)]), "the tensor a twice"),
    (raw([], [tensor(), tensor("b", offset=96)]), "a and b overlap"),
    (raw([], [tensor(offset=4)]), "no multiple of 32"),
    (raw([], [tensor(offset=2**63)]), "truncated.*its tensor a ends at"),
    (raw([], [tensor(shape=(2**63,) * 4)]), "truncated"),
    (raw([], [tensor(shape=(1,) * 5)]), "5 dimensions"),
    (raw([], [tensor(shape=(32, 0))]), "empty shape"),
    (raw([], [tensor(shape=(128, 2), kind=12)]), "rows of 128, and Q4_K has blocks of 256"),
    (raw([], [tensor(kind=200)]), "unknown tensor type 200"),
    (raw([], [tensor(kind=31)]), "retired type Q4_0_4_4"),
]


@pytest.mark.parametrize(("data", "complaint"), BAD, ids=[complaint for _, complaint in BAD])
def test_a_bad_file_gets_a_message_that_names_the_cause(data, complaint):
    with pytest.raises(ModelError, match=f"m.gguf.*{complaint}"):
        parse(data)


def test_a_file_that_is_cut_anywhere_is_truncated():
    keys = [FLAG, key("words", ARRAY, array(STRING, 2, text("a") + text("b")))]
    whole = raw(keys, [tensor()], data=0)
    whole += bytes(-len(whole) % 32 + 128)
    assert parse(whole).tensors["a"].offset == len(whole) - 128
    for size in range(1, len(whole)):
        with pytest.raises(ModelError, match="truncated"):
            parse(whole[:size])
