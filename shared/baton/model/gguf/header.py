"""The header of one GGUF file: its metadata, and where each tensor lies.

No count is trusted: each is held to a limit and to the file's size before anything is read for it. Every
service reads the header when it starts, so an array is only stepped over until someone asks for it.

Vocabularies hold strings that are not UTF-8. In an array such bytes become lone surrogates, so that
`encode("utf-8", "surrogateescape")` gives them back. In any other string they become U+FFFD.
"""

import itertools
import math
import os
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType
from numpy.typing import NDArray

from baton.model.errors import ModelError

MAGIC = b"GGUF"
ARCHITECTURE = "general.architecture"
VERSIONS = (2, 3)
# The largest real headers have some 40 MB, 800,000 strings in arrays, 100 keys and 3,000 tensors.
MOST_BYTES = 256 << 20
MOST_ELEMENTS = 1 << 23  # of all arrays together
MOST_ENTRIES = 1 << 16  # of keys, of tensors, and of arrays within arrays
MOST_NAME_BYTES = 1024
MOST_DEPTH = MOST_DIMENSIONS = 4
READ_BYTES = 1 << 20
RUN_BYTES, SINGLE_STEPS = 1 << 17, 256  # strings are stepped over in runs, with a few one by one between

LENGTH = struct.Struct("<Q")
NUMBERS: Mapping[int, str] = {
    GGUFValueType.UINT8: "<B",
    GGUFValueType.INT8: "<b",
    GGUFValueType.UINT16: "<H",
    GGUFValueType.INT16: "<h",
    GGUFValueType.UINT32: "<I",
    GGUFValueType.INT32: "<i",
    GGUFValueType.UINT64: "<Q",
    GGUFValueType.INT64: "<q",
    GGUFValueType.FLOAT32: "<f",
    GGUFValueType.FLOAT64: "<d",
    GGUFValueType.BOOL: "<?",
}
OLLAMA_MXFP4 = 4  # in Ollama's first files of gpt-oss, from before llama.cpp had the type
TYPES = {kind.value: kind for kind in GGMLQuantizationType} | {OLLAMA_MXFP4: GGMLQuantizationType.MXFP4}
MAY_BE_EMPTY = "rope_factors_"  # how the names begin of the tensors that Ollama writes even with no values
# Layouts for one kind of CPU, which llama.cpp wrote for some months and no longer reads.
RETIRED_TYPES = {31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8"}
IMPOSTORS = {
    (b"lmgg", b"fmgg", b"tjgg", b"algg"): "is in the GGML format that came before GGUF. Use a GGUF file",
    (b"version https://git-lfs",): "is a Git LFS pointer, not the model. Run `git lfs pull` in its folder",
    (b"<!doctype", b"<html", b"<?xml"): "is a web page, not a GGUF file. Download the file that it links to",
    (b"pk\x03\x04",): "is a zip or pickle file, not a GGUF file",
}


@dataclass(frozen=True)
class GgufEntry:
    name: str
    ggml_type: str  # as the `gguf` package names it, such as Q4_K
    shape: tuple[int, ...]  # row-major, as numpy's, which is the reverse of the file's order
    offset: int  # bytes from the start of the file
    nbytes: int
    pairs_neighbours: bool = False  # a byte of codes has weights 2j and 2j + 1, in place of j and j + 16


@dataclass(frozen=True)
class _StoredArray:
    kind: int
    count: int
    data: bytes

    def decode(self) -> list[Any]:
        if self.kind != GGUFValueType.STRING:
            return list(np.frombuffer(self.data, NUMBERS[self.kind]).tolist())
        data, length_at, end, strings = self.data, LENGTH.unpack_from, 0, []
        for _ in range(self.count):
            start = end + 8
            end = start + length_at(data, end)[0]
            strings.append(data[start:end].decode("utf-8", "surrogateescape"))
        return strings


class GgufMetadata(Mapping[str, Any]):
    """Plain Python values. An array is a list, which is made when it is first asked for and then shared."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        self._decoded: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._decoded:
            self._decoded[key] = _plain(self._values[key])
        return self._decoded[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return value.decode() if isinstance(value, _StoredArray) else value


@dataclass(frozen=True)
class GgufHeader:
    metadata: GgufMetadata
    tensors: Mapping[str, GgufEntry]


def read_header(file: IO[bytes], where: str) -> GgufHeader:
    """Of a file that holds all that its header promises. `where` names it in errors."""
    return _HeaderParser(file, where).parse()


def _run_of_strings(data: bytearray) -> NDArray[np.intp]:
    """Where the first few of the strings in `data` start. Much quicker than a step for each.

    A length ends in zero bytes and text seldom begins with one, which gives a guess at each start. The run
    holds for as long as each string's length leads to the next guess.
    """
    is_zero = np.frombuffer(data, np.uint8) == 0
    starts = np.flatnonzero(is_zero[7:-1] > is_zero[8:])
    if not len(starts) or starts[0]:
        return np.zeros(1, np.intp)
    lengths = np.ndarray(len(data) - 7, "<i8", data, strides=(1,))[starts]
    return starts[: np.argmin(np.append(np.diff(starts) == 8 + lengths[:-1], False)) + 1]


class _HeaderParser:
    def __init__(self, file: IO[bytes], where: str) -> None:
        self._file, self._where = file, where
        self._size = file.seek(0, os.SEEK_END)
        file.seek(0)
        self._data = bytearray()  # the file's opening, as far as it has been read
        self._at = self._elements = self._inner_arrays = 0

    def parse(self) -> GgufHeader:
        self._check_format()
        tensor_count = self._count("tensors", MOST_ENTRIES)
        values: dict[str, Any] = {}
        for _ in range(self._count("keys", MOST_ENTRIES)):
            if (key := self._name("a key")) in values:
                raise self._damaged(f"it has the key {key} twice")
            values[key] = self._value(key, self._number("<I"))
        entries: dict[str, GgufEntry] = {}
        for _ in range(tensor_count):
            if (entry := self._entry()).name in entries:
                raise self._damaged(f"it has the tensor {entry.name} twice")
            entries[entry.name] = entry
        alignment = values.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
            raise self._damaged("its general.alignment is not a power of two")
        return GgufHeader(GgufMetadata(values), self._placed(entries, alignment))

    def _check_format(self) -> None:
        self._require(min(self._size, 64))
        opening = bytes(self._data[:64])
        if not opening:
            raise ModelError(f"{self._where} is empty. Download it again.")
        if not MAGIC.startswith(opening[:4]):
            for magics, complaint in IMPOSTORS.items():
                if opening.lstrip().lower().startswith(magics):
                    raise ModelError(f"{self._where} {complaint}.")
            raise ModelError(f"{self._where} is not a GGUF file: it begins with {opening[:4]!r}.")
        self._skip(len(MAGIC))
        if (version := self._number("<I")) in VERSIONS:
            return
        if int.from_bytes(opening[4:8], "big") in (1, *VERSIONS):
            raise ModelError(f"{self._where} is big-endian. Baton reads little-endian GGUF files.")
        advice = "Convert the model again" if version == 1 else "It is damaged, or newer than this Baton"
        raise ModelError(f"{self._where} has GGUF version {version}, and Baton reads 2 and 3. {advice}.")

    def _value(self, key: str, kind: int) -> Any:
        if kind == GGUFValueType.STRING:
            return self._take(self._count(f"bytes in {key}", MOST_BYTES)).decode(errors="replace")
        if kind == GGUFValueType.ARRAY:
            return self._array(key, 1)
        return self._number(self._layout(key, kind))

    def _array(self, key: str, depth: int) -> _StoredArray | list[Any]:
        kind, count = self._number("<I"), self._count(f"values in {key}", MOST_ELEMENTS)
        self._elements += count
        if self._elements > MOST_ELEMENTS:
            raise self._damaged(f"with {key}, its arrays pass the limit of {MOST_ELEMENTS:,} values")
        if kind == GGUFValueType.ARRAY:
            self._inner_arrays += count
            if depth == MOST_DEPTH:
                raise self._damaged(f"{key} nests arrays more than {MOST_DEPTH} deep")
            if self._inner_arrays > MOST_ENTRIES:
                raise self._damaged(f"with {key}, it passes the limit of {MOST_ENTRIES:,} nested arrays")
            return [self._array(key, depth + 1) for _ in range(count)]
        start = self._at
        if kind == GGUFValueType.STRING:
            self._skip_strings(key, count)
        else:
            self._skip(count * struct.calcsize(self._layout(key, kind)))
        return _StoredArray(kind, count, bytes(memoryview(self._data)[start : self._at]))

    def _skip_strings(self, key: str, count: int) -> None:
        data, length_at, at = self._data, LENGTH.unpack_from, self._at
        while count:
            for _ in range(steps := min(count, SINGLE_STEPS)):
                if at + 8 > len(data):
                    self._require_strings(key, at + 8)
                at += 8 + length_at(data, at)[0]
            if count := count - steps:
                starts = _run_of_strings(data[at : at + RUN_BYTES])[: count + 1]
                at, count = at + int(starts[-1]), count - (len(starts) - 1)
        self._require_strings(key, at)
        self._at = at

    def _require_strings(self, key: str, end: int) -> None:
        if end > MOST_BYTES:
            raise self._damaged(f"the strings of {key} run past the header's limit of {MOST_BYTES:,} bytes")
        self._require(end)

    def _layout(self, key: str, kind: int) -> str:
        if kind not in NUMBERS:
            raise self._damaged(f"{key} has the value type {kind}, which GGUF does not define")
        return NUMBERS[kind]

    def _entry(self) -> GgufEntry:
        """Its offset counts from the first tensor."""
        name = self._name("a tensor's name")
        if (rank := self._number("<I")) > MOST_DIMENSIONS:
            raise self._damaged(f"{name} has {rank:,} dimensions, and the limit is {MOST_DIMENSIONS}")
        shape = struct.unpack(f"<{rank}Q", self._take(8 * rank))[::-1] or (1,)
        number, offset = self._number("<I"), self._number("<Q")
        if number in RETIRED_TYPES:
            raise ModelError(
                f"{self._where}: {name} has the retired type {RETIRED_TYPES[number]}. Use the Q4_0 file."
            )
        if number not in TYPES:
            raise ModelError(
                f"{self._where}: {name} has the unknown tensor type {number}. The file is damaged, or from "
                "a fork or a later version of llama.cpp. Use another quantisation, such as Q4_K_M."
            )
        kind = TYPES[number]
        weights, size = GGML_QUANT_SIZES[kind]
        if 0 in shape and not name.startswith(MAY_BE_EMPTY):
            raise self._damaged(f"{name} has the empty shape {list(shape)}")
        if shape[-1] % weights:
            raise self._damaged(f"{name} has rows of {shape[-1]}, and {kind.name} has blocks of {weights}")
        nbytes = math.prod(shape) // weights * size
        return GgufEntry(name, kind.name, shape, offset, nbytes, number == OLLAMA_MXFP4)

    def _placed(self, entries: Mapping[str, GgufEntry], alignment: int) -> dict[str, GgufEntry]:
        start = self._at + -self._at % alignment
        ordered = sorted(entries.values(), key=lambda entry: (entry.offset, entry.nbytes))
        for entry in ordered:
            if entry.offset % alignment:
                raise self._damaged(f"{entry.name} is at offset {entry.offset:,}, no multiple of {alignment}")
        for first, second in itertools.pairwise(ordered):
            if first.offset + first.nbytes > second.offset:
                raise self._damaged(f"the tensors {first.name} and {second.name} overlap")
        if ordered and (end := start + ordered[-1].offset + ordered[-1].nbytes) > self._size:
            raise self._truncated(f"its tensor {ordered[-1].name} ends at {end:,}")
        return {name: replace(entry, offset=start + entry.offset) for name, entry in entries.items()}

    def _name(self, what: str) -> str:
        name = self._take(self._count(f"bytes in {what}", MOST_NAME_BYTES)).decode(errors="replace")
        if not name or not name.isprintable():  # names go into messages
            raise self._damaged(f"{what} is {name[:40]!r}")
        return name

    def _count(self, what: str, most: int) -> int:
        count: int = self._number("<Q")
        if count > most:
            raise self._damaged(f"it claims {count:,} {what}, and the limit is {most:,}")
        return count

    def _number(self, layout: str) -> Any:
        return struct.unpack(layout, self._take(struct.calcsize(layout)))[0]

    def _take(self, count: int) -> bytearray:
        self._skip(count)
        return self._data[self._at - count : self._at]

    def _skip(self, count: int) -> None:
        self._at += count
        self._require(self._at)

    def _require(self, end: int) -> None:
        if end <= len(self._data):
            return
        if end > MOST_BYTES:
            raise self._damaged(f"its header passes the limit of {MOST_BYTES:,} bytes")
        if end <= self._size:
            self._data += self._file.read(max(end - len(self._data), READ_BYTES))
        if end > len(self._data):
            raise self._truncated(f"its header needs at least {end:,}")

    def _truncated(self, need: str) -> ModelError:
        return ModelError(
            f"{self._where} is truncated: it has {self._size:,} bytes, and {need}. "
            "Delete it and download it again."
        )

    def _damaged(self, cause: str) -> ModelError:
        return ModelError(f"{self._where} is damaged: {cause}. Download it again.")
