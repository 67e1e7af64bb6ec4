"""Which matrices of a quantised checkpoint are coded, told from the names of its tensors alone.

A coded matrix has scales beside it. That settles it for every writer, whereas a config's lists of what was
converted and what was left each have their own rules for matching, and may be out of date.
"""

from collections.abc import Container, Iterator

from baton.model.blocks import Block, Body, LatentAttention
from baton.model.checkpoint.coded_tensors import has_scales
from baton.model.config.family import Family
from baton.model.config.tensor_names import best_naming
from baton.model.quants import QUANT_BLOCK, Coding, StorageShares
from baton.model.spec import ModelSpec, Storage

# The roles that the native back end joins into one matrix, which has one format.
FUSED = ("query", "key", "value", "gate", "up"), ("shared.gate", "shared.up")
FUSED_LATENT = ("query_down", "kv_down"), ("query", "kv_down")  # with a low-rank query, and without


def storage_of(family: Family, spec: ModelSpec, names: Container[str]) -> Storage:
    """`names` are those of the text model's tensors."""
    if spec.coding is None:
        return {}
    return {
        (index, position, role): shares
        for index, layer in enumerate(spec.layers)
        for position, block in enumerate(layer)
        for role, shares in _shares(block, spec.coding, _coded(family, index, block, spec.coding, names))
    }


def _coded(
    family: Family, layer: int, block: Block[Body], coding: Coding, names: Container[str]
) -> dict[str, list[bool]]:
    """For each projection, whether it is coded, or whether each expert's is."""
    prefix, weights = family.LAYER_PREFIX.format(layer), block.weights()
    naming = best_naming(family.NAMINGS[type(block.body)], lambda name: prefix + name in names)
    named = {role: name for name, roles in naming.items() for role in roles.split()}
    return {
        # One that is stored outside its layer is taken to be plain, which is the larger.
        role: [
            role in named and has_scales(coding, prefix + named[role].format(expert), names)
            for expert in range(weight.experts or 1)
        ]
        for role, weight in weights.items()
        if weight.rounded
    }


def _shares(
    block: Block[Body], coding: Coding, coded: dict[str, list[bool]]
) -> Iterator[tuple[str, StorageShares]]:
    body, weights = block.body, block.weights()
    fused = [FUSED_LATENT[not body.query_rank]] if isinstance(body, LatentAttention) else FUSED
    for role, own in coded.items():
        parts = [coded[each] for roles in fused if role in roles for each in roles if each in coded] or [own]
        fits = coding.fits_blocks(weights[role].shape[1])
        wide = [any(matrix) and not (fits and all(matrix)) for matrix in zip(*parts, strict=True)]
        plain = sum(not is_coded and not is_wide for is_coded, is_wide in zip(own, wide, strict=True))
        widened = sum(wide) / len(own)
        if role == "kv_up" and isinstance(body, LatentAttention) and all(own) and not _transposes(coding):
            widened = max(widened, body.key_dim / (body.key_dim + body.value_dim))
        yield role, StorageShares(sum(own) / len(own), plain / len(own), widened)


def _transposes(coding: Coding) -> bool:
    """Whether a matrix stays coded when its outputs become inputs, as the key rows of latent attention do."""
    return coding.tile[0] % QUANT_BLOCK == 0 if coding.tile else not coding.by_output
