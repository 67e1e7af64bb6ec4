"""The check. The request is trusted, and the response is not.

From the receipt it takes only what a server may choose: the precisions and sparse budget unless the user
insists, the seed unless the request has one, the date, and the context limit. With those the gateway's own
code prepares the request, and writes the reply and the receipt that the recomputed tokens make. Defaults
could make a model say anything, so those that a receipt states count only if the user gives them too.
So does a limit on an image's tokens, and a claim not to have read an image that the model can read.
"""

import shlex
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property, lru_cache, partial

import orjson
from pydantic_core import from_json

from baton.backends.load import fingerprint
from baton.gateway.access.admission import AdmissionQueue, Reservation
from baton.gateway.access.keys import ApiKey
from baton.gateway.chat.loading import load_model, with_tower
from baton.gateway.chat.model import ServedModel
from baton.gateway.chat.prepare import PreparedRequest
from baton.gateway.chat.template import read_template
from baton.gateway.errors import ApiError, ContextExceeded, quote
from baton.gateway.grammar.client import constrained
from baton.gateway.images.reader import ImageReader
from baton.gateway.mesh.interface import Job, JobUpdate
from baton.gateway.request import ReplyStamp
from baton.gateway.run.engine import RequestOutput
from baton.gateway.run.images import RequestImages, images_of
from baton.model.checkpoint.base import Checkpoint
from baton.protocol.receipt import Receipt
from baton.verify.exchange import SavedExchange
from baton.verify.images import explaining, require_seen, require_tiles, require_tower
from baton.verify.options import VerifyOptions
from baton.verify.recompute import Recomputer
from baton.verify.runtime import runtime_for
from baton.verify.verdicts import CannotTell, Mismatch, require_same
from baton.verify.version1 import grammar as version1
from baton.verify.version1.model import as_version1
from baton.verify.version1.request import narrowed


class Verifier:
    """Loads the weights when a reply first needs them, and keeps them for the next."""

    def __init__(self, checkpoint: Checkpoint, options: VerifyOptions) -> None:
        if checkpoint.spec.pooling:
            raise CannotTell(f"{quote(checkpoint.name)} generates no text. Give the model that was served.")
        self._checkpoint = checkpoint
        self._options = options
        self._recomputer = lru_cache(1)(partial(Recomputer, checkpoint))  # for a runtime
        self._model = load_model(
            checkpoint,
            vocab=checkpoint.spec.vocab,
            context=min(checkpoint.spec.context, options.max_context or checkpoint.spec.context),
            template=read_template(options.chat_template) if options.chat_template else None,
        )

    @cached_property
    def _version1_model(self) -> ServedModel:
        return as_version1(self._model, self._checkpoint)

    async def check(self, exchange: SavedExchange) -> list[str]:
        """Raises `Mismatch` or `CannotTell` unless the response is what its request gives.

        Returns the request's fields that hold an image which the model did not see.
        """
        receipt, dialect = exchange.receipt, exchange.dialect
        runtime = runtime_for(receipt, self._checkpoint, self._options)
        stamp = dialect.stamp.model_copy(update={"fingerprint": fingerprint(self._checkpoint, runtime)})
        if receipt.images:
            require_tower(receipt.images, self._checkpoint)
            stamp = stamp.model_copy(update={"tower": receipt.images.tower})
            if limit := self._options.max_image_tokens:
                require_same("receipt.images.max_tokens", receipt.images.max_tokens, limit)
        queue, reader = AdmissionQueue(), ImageReader(self._options.fetch_images)
        with queue.occupy(ApiKey(), queue.arrivals) as reservation, closing(reader):
            output = await self._start(exchange, stamp, reservation, reader)
            prepared = output.prepared
            pixels = {each.tile.digest: await each.pixels() for each in prepared.jobs[0].images}
            recomputer = self._recomputer(runtime)
            updates = [
                self._recompute(recomputer, index, job, choice.tokens, pixels)
                for index, (job, choice) in enumerate(zip(prepared.jobs, receipt.choices, strict=True))
            ]
            if unfinished := output.replay(updates):
                raise Mismatch(
                    f"The reply is cut short: the model goes on after {len(unfinished[0].generated)} tokens."
                )
            try:
                choices = await output.collect()
            except ApiError as error:
                raise Mismatch(f"A server would have ended this reply with an error: {error}") from None

        try:
            require_same("receipt", receipt.model_dump(mode="json"), output.receipt()["receipt"])
        except Mismatch as difference:
            advice = " The tokens are the model's, but other weights or arithmetic scored them."
            raise Mismatch(f"{difference}{advice * ('logprobs_sha256' in str(difference))}") from None
        expected = dialect.read(from_json(orjson.dumps(dialect.write(output, choices))))
        for name, account in exchange.claimed.accounts.items():
            require_same(name, account, expected.accounts["response"])
        if exchange.claimed.counts:
            require_same("usage", exchange.claimed.counts, expected.counts)

        if receipt.defaults and not self._options.defaults:
            raise CannotTell(
                "Every token matches, but only with defaults that the server added to the request. If you "
                f"expect them, add --defaults {shlex.quote(receipt.defaults.model_dump_json())}"
            )
        if receipt.images and (limit := receipt.images.max_tokens) and not self._options.max_image_tokens:
            raise CannotTell(
                f"Every token matches, but the server scales each image down to {limit} tokens at most. If "
                f"you expect that, add --max-image-tokens {limit}."
            )
        for job, choice in zip(prepared.jobs, choices, strict=True):
            at_limit = len(job.prompt) + job.sampling.max_tokens == receipt.context < self._model.context
            was_cut = choice.finish == "length" and job.sampling.max_tokens != prepared.request.max_tokens
            if at_limit and was_cut:
                raise CannotTell(
                    f"Every token matches, but the reply ends at a context of {receipt.context} tokens, "
                    f"and the model's is {self._model.context}. If that is the server's limit, "
                    f"add --max-context {receipt.context}."
                )
        seen = {each.image for each in prepared.placed}
        unseen = [image for image in images_of(dialect.request) if image not in seen]
        if self._checkpoint.tower and not self._options.allow_unseen_images:
            require_seen(unseen, was_blind=not output.model.tower)
        return [image.param for image in unseen]

    async def _start(
        self, exchange: SavedExchange, stamp: ReplyStamp, reservation: Reservation, reader: ImageReader
    ) -> RequestOutput:
        """With its terms checked. A receipt that has no images may be from a server that reads none."""
        receipt = exchange.receipt

        async def start(model: ServedModel) -> RequestOutput:
            images = RequestImages(reader, model, reservation, scope="")
            try:
                with explaining(images_of(exchange.dialect.request) if model.tower else ()):
                    prepared = await self._prepare(images, exchange)
                    require_tiles(receipt.images, prepared)
            except ApiError as error:
                raise CannotTell(f"A server would refuse this request: {quote(str(error))}") from error
            output = RequestOutput(model, prepared, stamp, reservation, "standard")
            _check_terms(exchange, output)
            return output

        if receipt.version == 1:
            return await start(self._version1_model)
        model = self._with_defaults(receipt)
        limit = receipt.images.max_tokens if receipt.images else self._options.max_image_tokens
        try:
            return await start(with_tower(model, self._checkpoint, limit))
        except (Mismatch, CannotTell):
            if self._checkpoint.tower and not receipt.images:
                with suppress(Mismatch, CannotTell):
                    return await start(model)
            raise

    def _with_defaults(self, receipt: Receipt) -> ServedModel:
        defaults = self._options.defaults or receipt.defaults
        return replace(self._model, defaults=defaults) if defaults else self._model

    async def _prepare(self, images: RequestImages, exchange: SavedExchange) -> PreparedRequest:
        model, receipt = images.model, exchange.receipt
        request = replace(exchange.dialect.request, prediction=None)  # it changes no token
        request = narrowed(request) if receipt.version == 1 else request
        context = model.context if self._options.max_context else min(model.context, receipt.context)
        try:
            prepared = await images.prepare(request, context, receipt.seed, receipt.date or datetime.now())
            if receipt.version == 1:
                return version1.constrained(model, prepared)
            return await constrained(model, prepared, images.reservation)
        except ContextExceeded as error:
            raise Mismatch(f"The prompt leaves no room for a reply in {context} tokens.") from error

    def _recompute(
        self,
        recomputer: Recomputer,
        index: int,
        job: Job,
        claimed: tuple[int, ...],
        pixels: dict[bytes, bytes],
    ) -> JobUpdate:
        if (highest := max(claimed, default=0)) >= self._model.vocab:
            raise Mismatch(f"Choice {index} holds the token id {highest}, which this model does not have.")
        tokens, finish = recomputer.run(job, claimed, pixels)
        if tokens and (at := tokens[-1].position - len(job.prompt)) >= 0 and tokens[-1].id != claimed[at]:
            raise Mismatch(
                f"Choice {index}, token {at} is {self._name(claimed[at])}, and the model gives "
                f"{self._name(tokens[-1].id)}, after {self._text(claimed[max(0, at - 8) : at])}."
            )
        return JobUpdate(index, tuple(tokens), finish)

    def _name(self, token: int) -> str:
        return f"{self._text((token,))} (id {token})"

    def _text(self, tokens: tuple[int, ...]) -> str:
        return quote(b"".join(map(self._model.vocabulary.bytes_of, tokens)).decode(errors="replace"))


def _check_terms(exchange: SavedExchange, output: RequestOutput) -> None:
    """All that is known before any token is computed."""
    found, expected = exchange.receipt.model_dump(mode="json"), output.receipt()["receipt"]
    for choice in (*found["choices"], *expected["choices"]):
        del choice["tokens"], choice["logprobs_sha256"]
    try:
        require_same("receipt", found, expected)
    except Mismatch as difference:
        advice = " The server read another prompt. If it has a template of its own, add --chat-template."
        raise Mismatch(f"{difference}{advice * ('prompt_sha256' in str(difference))}") from None
    for part in exchange.claimed.labels:
        for name, value in (("seed", output.prepared.seed), ("system_fingerprint", output.stamp.fingerprint)):
            if part.get(name) is not None:
                require_same(f"response.{name}", part[name], value)
