"""The check of embeddings and rankings. They need no receipt: a reply has all its bits, and a fingerprint."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import orjson
from pydantic_core import from_json

from baton.backends.interface import Runtime, Span
from baton.backends.load import load_layers, load_pooler
from baton.batcher.cache.pages import pages_for
from baton.gateway.api.embeddings.requests import EmbeddingsBody, RerankBody
from baton.gateway.api.embeddings.routes import ranked
from baton.gateway.chat.loading import load_pooling_model
from baton.gateway.errors import ApiError, quote
from baton.gateway.json_body import Json, validate
from baton.gateway.mesh.interface import Job
from baton.gateway.run.embedding import plan_pooling
from baton.gateway.run.embedding_vectors import Vectors
from baton.model.checkpoint.base import Checkpoint
from baton.model.quants import kv_quant_in, quant_in
from baton.model.sparse import budget_in
from baton.verify.options import VerifyOptions
from baton.verify.recompute import STEP_ROWS
from baton.verify.runtime import ClaimedFingerprint, runtime_for
from baton.verify.verdicts import CannotTell, Mismatch, require_same

_FINGERPRINT = re.compile(r"baton-([a-z]{1,16})-[a-z0-9-]{1,64}-a([0-9]{1,9})-([0-9a-f]{12})")


@dataclass(frozen=True)
class SavedVectors:
    """A request to embed or to rerank, and its response."""

    body: EmbeddingsBody | RerankBody
    response: Json
    claim: ClaimedFingerprint
    model: str | None  # as the request names it, or else the response

    @classmethod
    def parse(cls, saved: Any) -> Self | None:
        """None for a file of any other kind."""
        response = saved.get("response") if isinstance(saved, dict) else None
        if not isinstance(response, dict) or not response.keys() & {"data", "results"}:
            return None
        try:
            request = saved.get("request")
            body = validate(request, EmbeddingsBody) if "data" in response else validate(request, RerankBody)
        except ApiError as error:
            raise CannotTell(f"A server would refuse this request: {error}") from error
        word, named = str(response.get("system_fingerprint")), response.get("model")
        if not (found := _FINGERPRINT.fullmatch(word)):
            raise CannotTell("The response has no `system_fingerprint` of Baton's. Save all of it.")
        lossy = quant_in(word), budget_in(word), kv_quant_in(word)
        claim = ClaimedFingerprint(found[1], *lossy, int(found[2]), found[3])
        return cls(body, response, claim, body.model or (named if isinstance(named, str) else None))

    def check(self, checkpoint: Checkpoint, options: VerifyOptions) -> int:
        """How many results match. Raises `Mismatch` or `CannotTell` unless all do."""
        spec, runtime = checkpoint.spec, runtime_for(self.claim, checkpoint, options)
        if not spec.pooling:
            raise Mismatch(f"{quote(checkpoint.name)} generates text, and gives no vectors or scores.")
        model = load_pooling_model(checkpoint, spec, min(spec.context, options.max_context or spec.context))
        try:
            plan = plan_pooling(model, self.body.to_request(), model.context)
        except ApiError as error:
            raise Mismatch(f"A server would have refused this request: {error}") from None
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), plan.tokens)
        require_same("usage", self.response.get("usage"), usage)
        vectors = plan.finish(_recomputed(checkpoint, runtime, plan.jobs)[:, : plan.size])
        if isinstance(self.body, RerankBody):
            # Whether documents come back by default depends on the path, which the file does not have.
            found, asked = self.response["results"], self.body.return_documents
            has_any = isinstance(found, list) and any(isinstance(r, dict) and "document" in r for r in found)
            results = list(ranked(self.body, vectors, has_any if asked is None else asked))
            require_same("results", found, from_json(orjson.dumps(results)))
            return len(results)
        expected = [{"index": index, "embedding": each} for index, each in enumerate(vectors.tolist())]
        require_same("data", _as_float32(self.response["data"]), expected)
        return len(expected)


def _as_float32(data: Any) -> list[Json]:
    """An SDK may have decoded base64, and so have written the same values in other digits."""
    try:
        return [{"index": each["index"], "embedding": _values(each["embedding"]).tolist()} for each in data]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise CannotTell("The response's `data` is not a list of embeddings.") from error


def _values(embedding: object) -> Vectors:
    if isinstance(embedding, str):
        return np.frombuffer(base64.b64decode(embedding, validate=True), np.float32)
    return np.array(embedding, np.float32)


def _recomputed(checkpoint: Checkpoint, runtime: Runtime, jobs: Sequence[Job]) -> Vectors:
    """Each text alone."""
    spec = checkpoint.spec
    assert spec.pooling
    layers, pooler = (
        load_layers(checkpoint, range(len(spec.layers)), runtime),
        load_pooler(checkpoint, runtime),
    )
    pages = range(pages_for(max((len(job.prompt) for job in jobs), default=1)))
    layers.reserve(len(pages))
    vectors = np.empty((len(jobs), spec.pooling.dimensions(spec.hidden)), np.float32)
    for index, job in enumerate(jobs):
        assert job.pooled
        tokens, rows = np.array(job.prompt, np.int32), []
        size = STEP_ROWS if spec.causal else len(tokens)
        for start in range(0, len(tokens), size):
            end = min(start + size, len(tokens))
            wanted = max(0, end - max(start, len(tokens) - job.pooled.wanted))
            span = Span(start, end - start, pages, wanted, second_text=job.pooled.second)
            rows.append(layers.forward([span], tokens[start:end]))
        vectors[index] = pooler.pool(np.concatenate(rows), [job.pooled.wanted], [job.pooled.skipped])[0]
    return vectors
