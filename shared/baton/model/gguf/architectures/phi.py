"""Phi-3 and Phi-4. LongRoPE's factors are tensors, and its gain a key, which every architecture honours."""

from typing import ClassVar

from baton.model.blocks import Mlp
from baton.model.families.phi import Phi3
from baton.model.fields import Whole
from baton.model.gguf.architectures.base import GgufArchitecture, OwnNames
from baton.model.gguf.architectures.keys import key


class GgufPhi3(GgufArchitecture):
    NAME, FAMILY = "phi3", Phi3
    OWN_NAMES: ClassVar[OwnNames] = {Mlp: {"ffn_up.weight": "gate up"}}
    PARTIAL_ROPE = True

    sliding_window: Whole = key("attention.sliding_window", 0)
