"""Chips: their nominal figures with each one's source, and how much of those a class of hardware reaches.

docs/run/planning.md says what sets the constants, and `python -m ops.bench.planner fit` refits them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Mark = Literal["", "†", "‡"]  # first-hand, from a secondary source, not confirmed

# A figure's key, as a hardware file spells it, and its unit. Rates are dense; a link's is one way.
UNITS = {
    "memory_gb": "GB",
    "bandwidth_tb_s": "TB/s",
    "bf16_tflops": "TFLOP/s in bf16",
    "int8_tflops": "TFLOP/s in 8 bits",
    "link_gb_s": "GB/s a link",
}


@dataclass(frozen=True)
class HardwareConstants:
    """One set for a class of hardware."""

    usable: float  # the share of memory that can hold weights and KV
    bandwidth: float  # the share of each nominal rate that is reached
    arithmetic: float
    arithmetic_8bit: float
    hop_seconds: float  # from one stage to the next
    reduce_seconds: float  # an all-reduce between two chips; it grows with the logarithm of their number
    layer_seconds: float = 0.0
    layer_width: int | None = None  # if set, `layer_seconds` is at this hidden size and grows in proportion
    step_seconds: float = 0.0
    row_seconds: float = 0.0  # outside the products: element-wise kernels, sampling and delivery
    overlap: float = float("inf")  # reading and arithmetic combine as this norm: 1 adds, infinity hides


CLASSES = {
    "gpu": HardwareConstants(0.9, 0.85, 0.5, 0.516, 20e-6, 5e-6, layer_seconds=56.6e-6),
    "sram": HardwareConstants(0.9, 0.85, 0.5, 0.5, 5e-6, 1e-6, layer_seconds=17.3e-6, layer_width=4096),
    "cpu": HardwareConstants(
        0.9, 1.0, 0.84, 0.912, 770e-6, 770e-6, step_seconds=1.27e-3, row_seconds=478e-6, overlap=1.16
    ),
}


@dataclass(frozen=True)
class SourcedFigure:
    value: float
    source: str
    mark: Mark = ""


@dataclass(frozen=True)
class Chip:
    name: str
    kind: str
    figures: Mapping[str, SourcedFigure]  # by the keys of UNITS; the 8-bit rate and the link may be missing
    constants: HardwareConstants
    doubts: tuple[str, ...] = ()

    @property
    def usable_bytes(self) -> float:
        return self.figures["memory_gb"].value * 1e9 * self.constants.usable

    @property
    def bytes_per_second(self) -> float:
        return self.figures["bandwidth_tb_s"].value * 1e12 * self.constants.bandwidth

    @property
    def link_bytes_per_second(self) -> float:
        return self.figures["link_gb_s"].value * 1e9 if "link_gb_s" in self.figures else float("inf")

    def rate_key(self, weight_format: str) -> str:
        """The figure that bounds products with weights in this format."""
        narrow = weight_format not in ("f32", "bf16") and "int8_tflops" in self.figures
        return "int8_tflops" if narrow else "bf16_tflops"

    def ops_per_second(self, weight_format: str) -> float:
        key = self.rate_key(weight_format)
        share = self.constants.arithmetic if key == "bf16_tflops" else self.constants.arithmetic_8bit
        return self.figures[key].value * 1e12 * share


def _preset(
    name: str,
    kind: str,
    chip: str,
    values: tuple[float | None, ...],
    unconfirmed: str = "",
    first_hand: bool = False,
    unchecked: bool = False,
) -> Chip:
    figures = {}
    for key, value in zip(UNITS, values, strict=True):
        if value is None:
            continue
        if key == unconfirmed:
            figures[key] = SourcedFigure(value, f"reported for {chip}, and not confirmed", "‡")
        elif first_hand:
            figures[key] = SourcedFigure(value, f"the maker's figure for {chip}")
        else:
            figures[key] = SourcedFigure(value, f"a secondary source's figure for {chip}", "†")
    doubts = (f"the {kind} class's constants come from another maker's chips",) if unchecked else ()
    return Chip(name, kind, figures, CLASSES[kind], doubts)


_CHIPS = (
    _preset("a100", "gpu", "the A100 80GB", (80, 2.0, 312, 624, 300)),
    _preset("h100", "gpu", "the H100 SXM", (80, 3.35, 989, 1979, 450)),
    _preset("h200", "gpu", "the H200", (141, 4.8, 989, 1979, 450)),
    _preset("b200", "gpu", "the B200", (180, 8, 2250, 4500, 900)),
    _preset("gb200", "gpu", "one GPU of a GB200", (192, 8, 2500, 5000, 900), "bandwidth_tb_s"),
    _preset("mi300x", "gpu", "the MI300X", (192, 5.3, 1307, 2615, 448), "link_gb_s", unchecked=True),
    _preset("rtx4090", "gpu", "the RTX 4090", (24, 1.008, 165, 330, 32), "link_gb_s"),
    _preset("cerebras-wse3", "sram", "the WSE-3", (44, 21_000, 12_500, None, 150), "bf16_tflops"),
    _preset("groq-lpu", "sram", "the first LPU", (0.23, 80, 188, 750, None), unchecked=True),
    _preset("tpu-v5e", "gpu", "the TPU v5e", (16, 0.819, 197, 393, 200), first_hand=True, unchecked=True),
    _preset("tpu-v6e", "gpu", "the TPU v6e", (32, 1.638, 918, 1836, 400), first_hand=True, unchecked=True),
)
PRESETS = {chip.name: chip for chip in _CHIPS}
