"""The layers of models with recurrent state, with no weights."""

from baton.model.blocks import Attention, Block, Mlp, RmsNorm
from baton.model.recurrent import GatedDeltaNet, Mamba2, ShortConv
from baton.model.spec import ModelSpec


def spec_of(layers, hidden, context, vocab=1000):
    """Each layer is a list of bodies."""
    norm = RmsNorm(hidden, 1e-6)
    blocks = tuple(tuple(Block(body, norm) for body in layer) for layer in layers)
    return ModelSpec("m", hidden, vocab, context, blocks, norm)


def _qwen(layers, hidden, width, value_heads, heads, kv_heads):
    delta = GatedDeltaNet(hidden, 16, value_heads, 128, 128, 4, RmsNorm(128, 1e-6))
    mixers = [delta] * 3 + [Attention(hidden, heads, kv_heads, 256, gate="channel")]
    return spec_of([(each, Mlp(hidden, width)) for each in mixers * (layers // 4)], hidden, 262144, 248320)


CONV, MLP = ShortConv(2048, 3), Mlp(2048, 8192)
MAMBA = Mamba2(2048, 1, 64, 128, 64, 4, RmsNorm(4096, 1e-5))
FULL, SLIDING = Attention(2048, 32, 8, 64), Attention(2048, 32, 8, 64, window=1024)

SHAPES = {
    "qwen3.5-0.8b": _qwen(24, 1024, 3584, 16, 8, 2),
    "qwen3.5-27b": _qwen(64, 5120, 17408, 48, 24, 4),
    "lfm2-1.2b": spec_of([(CONV, MLP)] * 10 + [(FULL, MLP)] * 6, 2048, 128000, 65536),
    "with windows": spec_of([(each, MLP) for each in (CONV, SLIDING, CONV, FULL) * 4], 2048, 131072),
    "only windows": spec_of([(each, MLP) for each in (MAMBA, SLIDING) * 8], 2048, 131072),
    "no attention": spec_of([(MAMBA, MLP)] * 16, 2048, 131072),
}
