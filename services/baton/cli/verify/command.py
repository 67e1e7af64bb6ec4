"""`baton verify`. Exit status: 0 where all matches, 1 for a difference, 2 where it cannot tell."""

import asyncio
import json

import structlog

from baton.cli.config.flags import UsageError
from baton.cli.verify.settings import VerifySettings
from baton.gateway.errors import quote
from baton.gateway.request import RANDOM_SEED
from baton.model.checkpoint.hub import HubRepository, cached_commit, cached_models
from baton.model.checkpoint.model_name import HUB_NAME, ModelName, usual_name
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.checkpoint.sources import stored_model
from baton.model.errors import ModelError
from baton.protocol.errors import SetupError
from baton.protocol.receipt import ImagesReceipt, Receipt
from baton.verify.check import Verifier
from baton.verify.exchange import SavedExchange, parse_exchange, read_file
from baton.verify.runtime import ClaimedFingerprint
from baton.verify.vectors import SavedVectors
from baton.verify.verdicts import CannotTell, Mismatch

MATCHES, DIFFERS, CANNOT_TELL = 0, 1, 2


def verify(settings: VerifySettings) -> int:
    if settings.file is None:
        raise UsageError("name the file to check. See `baton verify --help`.")
    try:
        saved = read_file(settings.file)
        exchange = SavedVectors.parse(saved) or parse_exchange(saved)
        name = settings.model or _local_model(exchange.model, settings.revision)
        checkpoint = open_checkpoint(name, settings.revision, mmproj=settings.mmproj)
        if isinstance(exchange, SavedVectors):
            count = exchange.check(checkpoint, settings)
            verdict = f"Verified. {count} of {count} results match, bit for bit."
            return _say(MATCHES, verdict, *_computed(exchange.claim, name))
        unseen = asyncio.run(Verifier(checkpoint, settings).check(exchange))
    except Mismatch as difference:
        return _say(DIFFERS, f"Mismatch. {difference}")
    except (CannotTell, ModelError, SetupError) as reason:
        return _say(CANNOT_TELL, f"Cannot tell. {reason}")
    except Exception as error:  # a crash exits with 1, which would accuse the server
        structlog.get_logger().debug("verify failed", exc_info=error)
        return _say(
            CANNOT_TELL, f"Cannot tell. The check failed: {quote(error)}. --log-level debug says where."
        )
    return _say(MATCHES, *_findings(exchange, name, unseen))


def _local_model(name: str | None, revision: str | None) -> str:
    """A name from a file starts no download."""
    if name is None:
        raise CannotTell("The file names no model. Give it with --model.")
    if name.isprintable() and _is_here(ModelName.parse(name), revision):
        return name
    if name.isprintable() and (stored := stored_model(name, revision)):
        return stored.address
    raise CannotTell(
        f"The file names the model {quote(name)}, which is not on this machine and may be an alias. "
        "Give the model that you expect with --model: a folder, a GGUF file, or a hub name to download."
    )


def _is_here(name: ModelName, revision: str | None) -> bool:
    if name.path or not HUB_NAME.fullmatch(name.place):
        return bool(name.path)
    if HubRepository(name.place, name.tag).whole_commit(revision or "main"):
        return True
    if name.tag:
        return False
    return bool(cached_commit(name.place, revision or "main") or (revision and name.place in cached_models()))


def _computed(claim: Receipt | ClaimedFingerprint, model: str) -> list[str]:
    precision = "as stored, not rounded" if claim.precision == "none" else claim.precision
    attention = f"sparse, {claim.sparse_attention} tokens" if claim.sparse_attention else "dense"
    if claim.kv_quant != "none":
        attention += f", over an {claim.kv_quant} KV cache"
    return [
        f"  model      {usual_name(model)} (checkpoint {claim.checkpoint})",
        f"  precision  {precision}",
        f"  attention  {attention}",
    ]


def _findings(exchange: SavedExchange, model: str, unseen: list[str]) -> list[str]:
    """What was confirmed, with all that was the server's choice."""
    receipt = exchange.receipt
    count = sum(len(choice.tokens) for choice in receipt.choices)
    chosen = exchange.dialect.request.seed in (None, RANDOM_SEED) and receipt.sampling.temperature > 0
    return [
        f"Verified. {count} of {count} tokens match, and the response says what they say.",
        *_computed(receipt, model),
        *([f"  images     {_read(receipt.images)}"] if receipt.images else []),
        f"  seed       {receipt.seed}{', which the server chose' if chosen else ''}",
        *([f"  date       {receipt.date}, by the server's clock"] if receipt.date else []),
        *(
            f"  default    {name} = {json.dumps(value, ensure_ascii=False)}"
            for name, value in (receipt.defaults.given.items() if receipt.defaults else ())
        ),
        *(
            f"  ignored    all or part of {quote(name)}, as servers did that wrote receipts of version 1"
            for name in exchange.ignored
        ),
        *(f"  ignored    the image in {param}, which the model did not see" for param in unseen),
    ]


def _read(images: ImagesReceipt) -> str:
    tokens = sum(tile.columns * tile.rows for tile in images.tiles)
    return f"{tokens} tokens, from the request's pixels (tower {images.tower})"


def _say(status: int, *lines: str) -> int:
    """A file's text reaches the terminal with no control character."""
    for line in lines:
        print("".join(char if char.isprintable() else ascii(char)[1:-1] for char in line))
    return status
