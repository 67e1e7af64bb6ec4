"""Choosing tokens from logits, many rows at once, in float64.

The order is bias, repetition penalty, frequency and presence penalties, mask, temperature, top-k, top-p,
min-p. Of two tokens with one score, the lower id is the better. Scores saturate, so no setting gives a NaN.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from baton.backends.interface import Pick

LARGEST_SCORE = 1e30  # where scores saturate
GOLDEN = 0x9E3779B97F4A7C15


def choose(logits: Tensor, picks: Sequence[Pick]) -> list[int]:
    """One token for each row of finite float64 `logits` [rows, vocab]."""
    scores = logits.clone()
    for row, pick in zip(scores, picks, strict=True):
        _adjust(row, pick)
    tokens = scores.argmax(dim=1)
    if rows := [row for row, pick in enumerate(picks) if pick.sampling.temperature > 0]:
        sampled = [picks[row] for row in rows]
        # Gumbel-max as a race: token i arrives after E_i / w_i, and the first to arrive wins.
        speeds = _weights(scores[rows], sampled) / _exponentials(sampled, scores.shape[1], scores.device)
        tokens[rows] = speeds.argmax(dim=1)
    return tokens.tolist()


def _adjust(scores: Tensor, pick: Pick) -> None:
    """Apply one row's bias, penalties and mask in place."""
    sampling, device = pick.sampling, scores.device
    if sampling.logit_bias:
        tokens, biases = zip(*sampling.logit_bias, strict=True)
        scores.index_add_(0, torch.tensor(tokens, device=device), scores.new_tensor(biases))
        scores.copy_(_saturated(scores))
    history, prompt_length = pick.penalised()
    if sampling.repetition_penalty != 1:
        seen = torch.tensor(np.unique(history), device=device)
        old, penalty = scores[seen], scores.new_tensor([sampling.repetition_penalty])
        scores[seen] = _saturated(torch.where(old > 0, old / penalty, old * penalty))
    if sampling.frequency_penalty or sampling.presence_penalty:
        output = np.unique(history[prompt_length:], return_counts=True)
        seen, counts = (torch.tensor(part, device=device) for part in output)
        penalties = counts.double() * sampling.frequency_penalty + sampling.presence_penalty
        scores[seen] = _saturated(scores[seen] - penalties)
    if pick.mask is not None:
        allowed = np.unpackbits(np.frombuffer(pick.mask, np.uint8), count=len(scores), bitorder="little")
        scores.masked_fill_(torch.tensor(allowed == 0, device=device), -torch.inf)


def _saturated(scores: Tensor) -> Tensor:
    return scores.clamp(-LARGEST_SCORE, LARGEST_SCORE)


def _weights(scores: Tensor, picks: Sequence[Pick]) -> Tensor:
    """Each token's probability relative to the best one's, or 0 where a filter drops it."""
    vocab = scores.shape[1]
    settings = [
        (s.temperature, s.top_k or vocab, s.top_p, s.min_p) for s in (pick.sampling for pick in picks)
    ]
    temperature, top_k, top_p, min_p = scores.new_tensor(settings).chunk(4, dim=1)
    weights = ((scores - scores.amax(dim=1, keepdim=True)) / temperature).exp()
    if any(pick.sampling.top_k or pick.sampling.top_p < 1 for pick in picks):
        order = scores.argsort(dim=1, descending=True, stable=True)
        rank = torch.arange(vocab, device=scores.device)
        ranked = weights.gather(1, order) * (rank < top_k)
        mass = ranked.cumsum(dim=1)
        stays = (mass.roll(1, dims=1) < top_p * mass[:, -1:]) | (rank == 0) | (top_p == 1)
        weights = weights.scatter(1, order, ranked * stays)
    return weights * (weights >= min_p)


def _exponentials(picks: Sequence[Pick], vocab: int, device: torch.device) -> Tensor:
    """Exp(1) noise [rows, vocab]: a hash of the seed, the choice, the position and the token id."""
    golden = _signed(GOLDEN)
    parts = [(_signed(pick.sampling.seed), pick.sampling.choice, len(pick.history)) for pick in picks]
    seed, choice, position = torch.tensor(parts, device=device).chunk(3, dim=1)
    key = _mix(_mix(_mix(seed + golden) + choice + golden) + position + golden)
    bits = _mix(key + torch.arange(1, vocab + 1, device=device) * golden)
    uniform = (_shifted(bits, 12).double() + 0.5) / 2.0**52
    return -torch.log1p(-uniform)


# Torch has little arithmetic on uint64, so these work on the same bits as int64, which wraps alike.
def _signed(value: int) -> int:
    return value - (value >> 63 << 64)


def _shifted(bits: Tensor, count: int) -> Tensor:
    return (bits >> count) & ((1 << (64 - count)) - 1)


def _mix(bits: Tensor) -> Tensor:
    """The SplitMix64 finaliser."""
    bits = (bits ^ _shifted(bits, 30)) * _signed(0xBF58476D1CE4E5B9)
    bits = (bits ^ _shifted(bits, 27)) * _signed(0x94D049BB133111EB)
    return bits ^ _shifted(bits, 31)
