"""A receipt: what a server says that it computed. docs/use/verify.md defines the fields and the digests.

Users store receipts, so a change to a field, a digest, or the prompt or grammar that a request makes, needs
a new version. An opt-in may add a field that is absent without it.
"""

import hashlib
import struct
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, NaiveDatetime

from baton.protocol.defaults import RequestDefaults
from baton.protocol.sampling import BusRecord, Count, Many, TokenId

VERSIONS = (1, 2)
TOWER_DIGITS = 12  # of a tower's fingerprint, as of a checkpoint's

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Word = Annotated[str, Field(pattern=r"^[0-9a-z]{1,64}$")]


class EffectiveSampling(BusRecord):
    """The request's settings, with the model's defaults filled in."""

    temperature: float
    top_k: int
    top_p: float
    min_p: float
    presence_penalty: float
    frequency_penalty: float
    repetition_penalty: float
    penalty_window: Count = Field(0, exclude_if=lambda tokens: tokens == 0)
    logit_bias: Many[tuple[TokenId, float]]
    stop_tokens: Many[TokenId]
    stop: Many[str]
    grammar_sha256: Digest | None = None


class ChoiceReceipt(BusRecord):
    prompt_sha256: Digest
    max_tokens: Count
    tokens: Many[TokenId]  # up to the stop token, or the token that completed a stop string
    logprobs_sha256: Digest


class TileReceipt(BusRecord):
    pixels_sha256: Digest
    position: Count  # of its first token
    width: Count  # in pixels
    height: Count
    columns: Count  # in tokens
    rows: Count


class ImagesReceipt(BusRecord):
    tower: Word
    max_tokens: Annotated[Count, Field(ge=1)] | None = None  # the operator's limit for each image
    tiles: Many[TileReceipt]  # of the prompt, in order


class Receipt(BusRecord):
    version: Literal[1, 2]
    checkpoint: Word
    backend: Word
    precision: Word
    sparse_attention: Count
    kv_quant: Word = Field("none", exclude_if=lambda word: word == "none")
    arithmetic: Count
    context: Count
    date: NaiveDatetime | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)]
    defaults: RequestDefaults | None = Field(None, exclude_if=lambda given: given is None)  # the operator's
    sampling: EffectiveSampling
    choices: Many[ChoiceReceipt]
    images: ImagesReceipt | None = Field(None, exclude_if=lambda given: given is None)


def digest_ids(ids: Sequence[int]) -> str:
    return hashlib.sha256(struct.pack(f"<{len(ids)}I", *ids)).hexdigest()


def digest_logprobs(logprobs: Sequence[float]) -> str:
    return hashlib.sha256(struct.pack(f"<{len(logprobs)}f", *logprobs)).hexdigest()
