"""The receipt of a finished request. `baton verify` makes its own with the same code, and compares."""

import hashlib
from collections.abc import Sequence
from datetime import datetime

from baton.gateway.chat.choice import ChoiceDecoder
from baton.gateway.chat.prepare import PreparedRequest
from baton.model.quants import kv_quant_in, quant_in
from baton.model.sparse import budget_in
from baton.protocol.receipt import (
    TOWER_DIGITS,
    ChoiceReceipt,
    EffectiveSampling,
    ImagesReceipt,
    Receipt,
    TileReceipt,
    digest_ids,
    digest_logprobs,
)


def write_receipt(
    prepared: PreparedRequest, fingerprint: str, choices: Sequence[ChoiceDecoder], tower: str = ""
) -> Receipt:
    """`fingerprint` is the pipeline's, and `tower` its tower's."""
    assert prepared.receipt is not None
    _, backend, *_, arithmetic, checkpoint = fingerprint.split("-")
    sampling, n = prepared.jobs[0].sampling, prepared.request.n
    prompts = [digest_ids(job.prompt) for job in prepared.jobs[::n]]
    grammar = hashlib.sha256(sampling.grammar.encode()).hexdigest() if sampling.grammar else None
    tiles, limit = tiles_of(prepared), prepared.receipt.max_image_tokens
    return Receipt(
        version=prepared.parser_config.version,
        checkpoint=checkpoint,
        backend=backend,
        precision=quant_in(fingerprint),
        sparse_attention=budget_in(fingerprint),
        kv_quant=kv_quant_in(fingerprint),
        arithmetic=int(arithmetic.removeprefix("a")),
        context=prepared.receipt.context,
        date=datetime.fromisoformat(prepared.receipt.date) if prepared.receipt.date else None,
        seed=prepared.seed,
        defaults=prepared.receipt.defaults,
        sampling=EffectiveSampling(
            **sampling.model_dump(include=set(EffectiveSampling.model_fields)),
            stop=prepared.request.stop,
            grammar_sha256=grammar,
        ),
        choices=tuple(
            ChoiceReceipt(
                prompt_sha256=prompts[index // n],
                max_tokens=job.sampling.max_tokens,
                tokens=tuple(choice.ids),
                logprobs_sha256=digest_logprobs(choice.logprobs),
            )
            for index, (job, choice) in enumerate(zip(prepared.jobs, choices, strict=True))
        ),
        images=ImagesReceipt(tower=tower[:TOWER_DIGITS], max_tokens=limit, tiles=tiles) if tiles else None,
    )


def tiles_of(prepared: PreparedRequest) -> tuple[TileReceipt, ...]:
    tiles = (each.tile for job in prepared.jobs[:: prepared.request.n] for each in job.images)
    return tuple(
        TileReceipt(pixels_sha256=tile.digest.hex(), **tile.model_dump(exclude={"digest"})) for tile in tiles
    )
