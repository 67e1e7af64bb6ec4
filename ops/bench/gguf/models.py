"""The GGUF files that both servers are given."""

from dataclasses import dataclass

from ops.bench.suite.models import TITLES, Model
from ops.bench.suite.peer import Peer

# Blocks of 256 weights need the 1.7B model's widths. The other types take the 360M one, which is quicker.
TUNED_TYPES = {
    "1.7b": ("q6_k", "q5_k_s", "iq4_xs", "q3_k_s", "q2_k"),
    "360m": ("f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl", "mxfp4"),
}


@dataclass(frozen=True)
class GgufModel(Model):
    """Its format is a preset of llama-quantize, in lower case."""

    peer: Peer  # which makes the file

    @property
    def key(self) -> str:
        return f"{super().key}.gguf"

    @property
    def title(self) -> str:
        return f"{TITLES[self.size]} {self.peer_format}"

    @property
    def served(self) -> str:
        return str(self.peer.gguf_path(self))

    @property
    def quant(self) -> str:
        return "none"

    @property
    def peer_format(self) -> str:
        return self.format.upper()
