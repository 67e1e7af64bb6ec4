"""Writes GGUF files through the `gguf` package, whole or as a split set, and copies them with changes."""

from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, GGUFValueType, GGUFWriter

from baton.model.gguf.header import read_header


def write_gguf(path, metadata, tensors, *, tensors_a_part=0) -> Path:
    """Gives the first file.

    A value is a plain one, or a pair of it and its `GGUFValueType`. A tensor is an array of floats, or a pair
    of a type's name and its bytes, as [..., rows, the bytes of a row].
    """
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    writer = GGUFWriter(path, metadata["general.architecture"], split_max_tensors=tensors_a_part)
    for key, value in metadata.items():
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        elif key != "general.architecture":
            value, kind = value if isinstance(value, tuple) else (value, GGUFValueType.get_type(value))
            writer.add_key_value(key, value, kind)
    for name, tensor in tensors.items():
        if isinstance(tensor, tuple):
            writer.add_tensor(name, tensor[1], raw_dtype=GGMLQuantizationType[tensor[0]])
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(Path(path))[0]


def read_gguf(path):
    """The metadata and tensors of one file, as `write_gguf` takes them."""
    with open(path, "rb") as file:
        header = read_header(file, str(path))
    data = np.fromfile(path, np.uint8)
    tensors = {
        name: (each.ggml_type, data[each.offset : each.offset + each.nbytes].reshape(*each.shape[:-1], -1))
        for name, each in header.tensors.items()
    }
    return {key: value for key, value in header.metadata.items() if value != []}, tensors


def split_gguf(path, into, parts) -> Path:
    """A copy of a file as the split set that is named after `into`. Gives its first part."""
    metadata, tensors = read_gguf(path)
    return write_gguf(into, metadata, tensors, tensors_a_part=-(-len(tensors) // parts))
