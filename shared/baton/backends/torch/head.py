"""The final norm, the output head and log-probabilities in plain PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from baton.backends.checks import check_picks, check_residual
from baton.backends.interface import Floats, Pick, Runtime
from baton.backends.torch.linear import TorchLinear
from baton.backends.torch.ops import LOGIT_LIMIT, TorchNorm, open_device, overflows
from baton.backends.torch.sampling import choose
from baton.model import weights
from baton.model.checkpoint.base import Checkpoint
from baton.model.quants import head_quant
from baton.protocol.sampling import Token

LOGITS_AT_ONCE = 1 << 22  # bounds the memory of scoring a long prompt


class TorchHead:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._spec = checkpoint.spec
        self._device = open_device(runtime.device, runtime.threads)
        assert self._spec.final_norm is not None
        self._norm = TorchNorm(self._spec.final_norm, checkpoint.final_norm(), self._device)
        self._output = TorchLinear(weights.Linear(checkpoint.head()), self._device, head_quant(runtime.quant))

    def logits(self, residual: Floats) -> Floats:
        check_residual(self._spec, residual, len(residual))
        return self._logits(residual).cpu().numpy()

    def pick(self, residual: Floats, picks: Sequence[Pick]) -> list[Token | None]:
        check_picks(self._spec, residual, picks)
        rows = max(1, LOGITS_AT_ONCE // self._spec.vocab)
        tokens: list[Token | None] = []
        for start in range(0, len(picks), rows):
            tokens += self._pick(residual[start : start + rows], picks[start : start + rows])
        return tokens

    def _logits(self, residual: Floats) -> Tensor:
        logits = self._output(self._norm(torch.tensor(residual, device=self._device))) * self._spec.logit_gain
        if cap := self._spec.logit_cap:  # which must not hide an overflow
            return torch.where(logits.abs() < LOGIT_LIMIT, cap * (logits / cap).tanh(), logits)
        return logits

    def _pick(self, residual: Floats, picks: Sequence[Pick]) -> list[Token | None]:
        logits = self._logits(residual)
        spoilt = overflows(logits, LOGIT_LIMIT)
        logits = logits.masked_fill(spoilt[:, None], 0)
        logits = (logits.cpu() if logits.is_mps else logits).double()  # Apple's GPUs have no float64
        rows = [row for row, pick in enumerate(picks) if pick.given is None]
        chosen = iter(choose(logits[rows], [picks[row] for row in rows]))
        tokens = [
            _report(row, pick, next(chosen) if pick.given is None else pick.given)
            for row, pick in zip(logits, picks, strict=True)
        ]
        return [None if bad else token for token, bad in zip(tokens, spoilt.tolist(), strict=True)]


def _report(logits: Tensor, pick: Pick, token: int) -> Token:
    position = len(pick.history)
    if pick.sampling.logprobs is None:
        return Token(position=position, id=token)
    logprobs = logits.log_softmax(dim=0)
    top: tuple[tuple[int, float], ...] = ()
    if count := min(pick.sampling.logprobs, len(logits)):
        # topk breaks ties as it likes, so it only finds the threshold.
        ids = (logits >= logits.topk(count).values[-1]).nonzero()[:, 0]
        ids = ids[logits[ids].argsort(descending=True, stable=True)[:count]]
        top = tuple(zip(ids.tolist(), logprobs[ids].tolist(), strict=True))
    return Token(position=position, id=token, logprob=float(logprobs[token]), top=top)
