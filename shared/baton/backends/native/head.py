"""The final norm, the output head and sampling on the native kernels."""

from collections.abc import Sequence

import numpy as np

from baton.backends.checks import check_picks
from baton.backends.interface import Floats, Pick, Runtime
from baton.backends.native.packing import Packer, norm
from baton.kernels import _native
from baton.kernels.engine import kernel_seconds, start_engine
from baton.model.checkpoint.base import Checkpoint
from baton.model.quants import head_quant
from baton.model.weights import Linear
from baton.protocol.sampling import Sampling, Token


def _settings(sampling: Sampling) -> _native.Settings:
    return _native.Settings(
        sampling.seed,
        sampling.choice,
        sampling.temperature,
        sampling.top_k,
        sampling.top_p,
        sampling.min_p,
        sampling.presence_penalty,
        sampling.frequency_penalty,
        sampling.repetition_penalty,
        sampling.logit_bias,
        -1 if sampling.logprobs is None else sampling.logprobs,
    )


class NativeHead:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, quant: str | None = None) -> None:
        self._spec = spec = checkpoint.spec
        self._engine = start_engine(runtime.threads, runtime.isa)
        packer = Packer(self._engine, checkpoint, keep=runtime.keep_packed, keep_plain=runtime.keep_plain)
        quant = quant or head_quant(runtime.quant)
        (matrix,) = packer.pack("head", quant, [[Linear(checkpoint.head())]])
        assert spec.final_norm is not None
        final_norm = norm(checkpoint.final_norm(), spec.final_norm)
        self._head = _native.Head(self._engine, final_norm, matrix, spec.logit_gain, spec.logit_cap)

    def kernel_seconds(self) -> dict[str, float]:
        return kernel_seconds(self._engine)

    def pick(self, residual: Floats, picks: Sequence[Pick]) -> list[Token | None]:
        check_picks(self._spec, residual, picks)
        questions = [
            (
                _settings(pick.sampling),
                *pick.penalised(),
                -1 if pick.given is None else pick.given,
                None if pick.mask is None else np.frombuffer(pick.mask, np.uint8),
            )
            for pick in picks
        ]
        return [
            None
            if token < 0
            else Token(
                position=len(pick.history),
                id=token,
                logprob=None if pick.sampling.logprobs is None else logprob,
                top=tuple(top),
            )
            for pick, (token, logprob, top) in zip(picks, self._head.pick(residual, questions), strict=True)
        ]

    def logits(self, residual: Floats) -> Floats:
        out = np.empty((len(residual), self._spec.vocab), np.float32)
        self._head.logits(residual, out)
        return out
