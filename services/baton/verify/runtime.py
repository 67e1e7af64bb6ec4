"""From how a server says that it computed, to how this machine must, to get the same bits."""

from typing import NamedTuple

from baton import kernels
from baton.backends.interface import Runtime
from baton.backends.load import fingerprint, resolve
from baton.gateway.errors import quote
from baton.host.hardware import usable_cores
from baton.model.checkpoint.base import Checkpoint
from baton.protocol.receipt import Receipt
from baton.verify.options import VerifyOptions
from baton.verify.verdicts import CannotTell, require_same


class ClaimedFingerprint(NamedTuple):
    """The words of a fingerprint, by their names in a receipt."""

    backend: str
    precision: str
    sparse_attention: int
    kv_quant: str
    arithmetic: int
    checkpoint: str


def runtime_for(
    claim: Receipt | ClaimedFingerprint, checkpoint: Checkpoint, options: VerifyOptions
) -> Runtime:
    """Raises `Mismatch` for a claim that the user does not allow, and `CannotTell` for one out of reach."""
    source = "receipt" if isinstance(claim, Receipt) else "fingerprint"
    insisted = {
        "precision": options.quant,
        "sparse_attention": options.sparse_attention,
        "kv_quant": options.kv_quant,
    }
    for name, wanted in insisted.items():
        if wanted is not None:
            require_same(f"{source}.{name}", getattr(claim, name), wanted)
    if claim.backend != "native":
        raise CannotTell(f"The {claim.backend} back end made this reply, and it is not bit-exact.")
    if not kernels.available():
        raise CannotTell(f"The native kernels were not built here. {kernels.remedy()}")
    if claim.arithmetic != kernels.ARITHMETIC_VERSION:
        raise CannotTell(
            f"The {source} has arithmetic version {claim.arithmetic}, and this Baton has "
            f"{kernels.ARITHMETIC_VERSION}. Use the server's release."
        )
    runtime = resolve(
        Runtime(
            threads=options.threads or usable_cores(),
            quant=claim.precision,
            isa=options.isa,
            sparse=claim.sparse_attention,
            kv_quant=claim.kv_quant,
        )
    )
    if claim.checkpoint != (own := fingerprint(checkpoint, runtime).rpartition("-")[2]):
        raise CannotTell(
            f"The {source}'s checkpoint is {claim.checkpoint}, and {quote(checkpoint.name)} is "
            f"{own}: another model or another revision. Give the one that was served with --model."
        )
    return runtime
