"""The checkpoints and weight formats that the comparison covers, and each one's counterpart in llama.cpp."""

from dataclasses import dataclass

CHECKPOINTS = {
    "135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "smollm3": "HuggingFaceTB/SmolLM3-3B",
}
TITLES = {"135m": "135M", "360m": "360M", "1.7b": "1.7B", "granite": "Granite MoE", "smollm3": "SmolLM3-3B"}
PEER_FORMATS = {
    "bf16": "BF16",
    "f16": "F16",
    "int8": "Q8_0",
    "int4": "Q4_0",
    "mxfp4": "MXFP4",
    "q4k": "Q4_K_M",
    "q5k": "Q5_K_M",
    "q6k": "Q6_K",
}


@dataclass(frozen=True)
class Model:
    size: str
    format: str

    @property
    def key(self) -> str:
        return f"{self.size}-{self.format}"

    @property
    def title(self) -> str:
        return f"{TITLES[self.size]} {self.format}"

    @property
    def checkpoint(self) -> str:
        return CHECKPOINTS[self.size]

    @property
    def served(self) -> str:
        """What Baton is given to load."""
        return self.checkpoint

    @property
    def prompt_vocab(self) -> int:
        """Random prompts take their token ids from below this."""
        return 30_000

    @property
    def quant(self) -> str:
        return "none" if self.format == "bf16" else self.format

    @property
    def peer_format(self) -> str:
        return PEER_FORMATS[self.format]
