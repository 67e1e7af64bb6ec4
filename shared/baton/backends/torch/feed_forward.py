"""The feed-forward blocks in plain PyTorch: one MLP, or a mixture of experts."""

import torch
from torch import Tensor
from torch.nn import functional

from baton.backends.torch.linear import TorchLinear
from baton.backends.torch.ops import LOGIT_LIMIT, TorchNorm, load, overflows
from baton.backends.torch.state import BlockOptions, TorchStep
from baton.model.blocks import BRANCH_NORMS, Experts, Mlp, SigmoidRouting
from baton.model.weights import BlockTensors

CLAMPED_SLOPE = 1.702


class TorchMlp:
    def __init__(
        self, stored: BlockTensors, options: BlockOptions, body: Mlp | None = None, prefix: str = ""
    ) -> None:
        """An expert gives its own `body`, and the `prefix` of its roles."""
        self._body: Mlp = body or stored.block.body
        self._linears = {
            role: TorchLinear(stored.linear(prefix + role), options.device, options.quant)
            for role in self._body.weights()
            if not role.endswith(".bias")
        }

    def __call__(self, x: Tensor, step: TorchStep) -> Tensor:
        up, down, limit = self._linears["up"](x), self._linears["down"], self._body.limit
        if self._body.activation == "relu2":
            return down(up.relu().square())
        if "gate" not in self._linears:
            is_exact = self._body.activation == "ungated_gelu"
            return down(functional.gelu(up, approximate="none" if is_exact else "tanh"))
        gate = self._linears["gate"](x)
        match self._body.activation:
            case "silu":
                gate = functional.silu(gate)
            case "gelu":
                gate = functional.gelu(gate, approximate="tanh")
            case "clamped":
                gate, up = gate.clamp(max=limit), up.clamp(-limit, limit) + 1
                gate = gate * (CLAMPED_SLOPE * gate).sigmoid()
        return down(gate * up)


class TorchRouter:
    """Ties go to the lowest index, among experts and among groups."""

    def __init__(self, stored: BlockTensors, device: torch.device) -> None:
        body: Experts = stored.block.body
        self._body, self._linear = body, TorchLinear(stored.linear("router"), device)
        is_biased = body.sigmoid and body.sigmoid.biased
        self._bias = load(stored.tensors["choice_bias"], device).float() if is_biased else 0.0
        self._gains = load(stored.tensors["expert_gains"], device).float() if body.expert_gains else None

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The experts that each row takes, and their weights, which are NaN if its logits overflow."""
        body = self._body
        logits = self._linear(x) * body.router_gain
        if body.sigmoid:
            scores = logits.sigmoid()
            chosen = _best(_in_best_groups(scores + self._bias, body.sigmoid), body.chosen)
            shares = scores.gather(-1, chosen)
            if body.renormalise:
                shares = shares / (shares.sum(-1, keepdim=True) + body.sigmoid.eps)  # every sigmoid may be 0
        else:
            chosen = _best(logits, body.chosen)
            if body.renormalise:
                shares = logits.gather(-1, chosen).softmax(-1)
            else:
                shares = logits.softmax(-1).gather(-1, chosen)
        shares = shares * body.routed_gain
        if self._gains is not None:
            shares = shares * self._gains[chosen]
        return chosen, shares.masked_fill(overflows(logits, LOGIT_LIMIT)[:, None], torch.nan)


def _best(scores: Tensor, count: int) -> Tensor:
    return scores.argsort(dim=-1, descending=True, stable=True)[:, :count]


def _in_best_groups(scores: Tensor, routing: SigmoidRouting) -> Tensor:
    """The scores, with minus infinity for the experts of the other groups."""
    if routing.kept_groups == routing.groups:
        return scores
    groups = torch.unflatten(scores, 1, (routing.groups, -1))
    merits = groups.topk(2).values.sum(-1)
    dropped = torch.ones_like(merits, dtype=torch.bool).scatter(1, _best(merits, routing.kept_groups), False)
    return groups.masked_fill(dropped[..., None], -torch.inf).flatten(1)


class TorchExperts:
    """Each runs once, in index order, on the rows that chose it."""

    def __init__(self, stored: BlockTensors, options: BlockOptions) -> None:
        body: Experts = stored.block.body
        self._router = TorchRouter(stored, options.device)
        self._experts = [TorchMlp(stored, options, body.expert, f"{index}.") for index in range(body.count)]
        self._shared = TorchMlp(stored, options, body.shared, "shared.") if body.shared else None
        self._norms = {
            role: TorchNorm(body.branch_norm, stored.tensors[role], options.device)
            for role in BRANCH_NORMS
            if body.branch_norm
        }
        self._shared_gate = (
            TorchLinear(stored.linear("shared_gate"), options.device) if body.shared_gate else None
        )
        self._latent = {
            role: TorchLinear(stored.linear(role), options.device, options.quant)
            for role in ("latent_down", "latent_up")
            if body.outer
        }

    def __call__(self, x: Tensor, step: TorchStep) -> Tensor:
        source = step.residual if self._norms else x
        chosen, shares = self._router(self._normed("router_norm", source))
        routed = self._projected("latent_down", self._normed("routed_norm", source))
        routed = self._projected("latent_up", self._routed(routed, chosen, shares, step))
        total = self._normed("routed_after", routed)
        if not self._shared:
            return total
        shared = self._shared(x, step)
        if self._shared_gate:
            shared *= self._shared_gate(x).sigmoid()
        return total + self._normed("shared_after", shared)

    def _projected(self, role: str, x: Tensor) -> Tensor:
        return self._latent[role](x) if self._latent else x

    def _normed(self, role: str, x: Tensor) -> Tensor:
        return self._norms[role](x) if self._norms else x

    def _routed(self, x: Tensor, chosen: Tensor, shares: Tensor, step: TorchStep) -> Tensor:
        # A place is an index into the flattened [rows, chosen].
        per_row, chosen, shares = chosen.shape[1], chosen.flatten(), shares.reshape(-1, 1)
        counts = chosen.bincount(minlength=len(self._experts)).tolist()
        groups = torch.split(chosen.argsort(stable=True), counts)
        total = torch.zeros_like(x)
        for expert, places in zip(self._experts, groups, strict=True):
            if len(places):
                rows = places // per_row
                total.index_add_(0, rows, expert(x[rows], step) * shares[places])
        return total
