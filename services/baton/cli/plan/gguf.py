"""A GGUF model as the planner sees it, from its headers alone."""

import math
from collections.abc import Iterable, Sequence

from baton.model.checkpoint.folder import FolderSource
from baton.model.checkpoint.gguf.checkpoint import GgufCheckpoint
from baton.model.checkpoint.gguf.files import GgufFiles
from baton.model.checkpoint.gguf.preview import HubPreview
from baton.model.checkpoint.sources import Source
from baton.model.errors import ModelError
from baton.model.ggml import COMPACT_TYPES
from baton.model.gguf.architectures.namings import EMBEDDING, HEAD
from baton.model.gguf.header import GgufEntry
from baton.roofline.sizes import WEIGHT_BYTES, Precision, SizedModel

PLAIN = {"F32": "f32", "F16": "bf16", "BF16": "bf16"}  # as the planner names formats of their size


def size_gguf(name: str, source: Source, first: str) -> SizedModel:
    files = GgufFiles(name, source if isinstance(source, FolderSource) else HubPreview(source), first)
    checkpoint = GgufCheckpoint(files)
    spec = checkpoint.spec
    matrices = [each for each in checkpoint.entries.values() if len(each.shape) > 1]
    tables = [each for each in matrices if EMBEDDING in each.name]  # with any of the layers' own
    head = [each for each in matrices if each.name == HEAD]
    experts = [each for each in matrices if "_exps." in each.name]
    dense = list(set(matrices).difference(tables, head, experts))
    if not (tables and dense):
        raise ModelError(f"{name} lacks {'the matrices of its layers' if tables else EMBEDDING}.")
    head = head or [each for each in tables if each.name == EMBEDDING] or tables
    formats = [_format(kind) for kind in (dense, experts or dense, head, tables)]
    names = [each for each, _ in formats]
    stored = Precision(names[0], names[1], names[2], names[3], sizes=tuple(formats))
    return SizedModel(name, f"{name}'s header", spec, stored, spec.context, _doubts(matrices))


def _format(matrices: Sequence[GgufEntry]) -> tuple[str, float]:
    """Its name, which is that of the type with the most weights, and its bytes a weight."""
    size = sum(each.nbytes for each in matrices) / _weights(matrices)
    types = sorted({each.ggml_type for each in matrices})
    main = max(types, key=lambda kind: _weights(each for each in matrices if each.ggml_type == kind))
    if main in PLAIN:
        return PLAIN[main], WEIGHT_BYTES[PLAIN[main]]
    return f"{'mostly ' * (len(types) > 1)}{main} ({8 * size:.2f} bits)", size


def _weights(matrices: Iterable[GgufEntry]) -> int:
    return sum(math.prod(each.shape) for each in matrices)


def _doubts(matrices: Sequence[GgufEntry]) -> tuple[str, ...]:
    widened = sorted({each.ggml_type for each in matrices} - {*PLAIN, *COMPACT_TYPES})
    doubt = f"{', '.join(widened)} weights are counted at their stored size, though Baton holds them larger"
    return (doubt,) if widened else ()
