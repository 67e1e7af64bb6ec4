"""A resumable stream's record: a head, a field for each run of tokens, and a few notes. No I/O.

A head that has images is version 2. Any other is written as version 1, which has none of their fields.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, Self

import msgpack
from pydantic import Field

from baton.gateway.chat.prepare import PreparedRequest, ReceiptTerms, choice_jobs
from baton.gateway.chat.tools.parser_config import ParserConfig
from baton.gateway.mesh.interface import Job, JobTile, JobUpdate
from baton.gateway.request import RawText, ReplyStamp, Request
from baton.protocol.codec import STORED_VERSION, StoredRecord, decode, encode
from baton.protocol.errors import ProtocolError
from baton.protocol.images import ImageTile
from baton.protocol.sampling import BusRecord, Count, Finish, Sampling, Tier, Token, TokenId

HEAD = "head"
TIER = "tier"  # present once the stream has run in another tier than its head asks for
PARTIAL = "partial"  # present once tokens have been left out
CACHED = "cached:{}"  # for each choice that began with a part of its prompt in the prefix cache


def _is_empty(value: object) -> bool:
    return not value


class SavedImage(BusRecord):
    source: str | bytes = Field(repr=False)  # as it was sent or fetched, which is far smaller than its tiles
    param: str
    low_detail: bool
    prompt: Count  # the number of the one that it is in
    tiles: tuple[ImageTile, ...]


class SavedPrompt(BusRecord):
    tokens: tuple[TokenId, ...]
    max_tokens: Count
    text: str | None  # as written, where it is echoed


class StreamHeader(StoredRecord):
    kind: Literal["stream"] = "stream"
    version: Literal[1, 2] = 1
    tenant: str
    scope: str
    model: str
    stamp: ReplyStamp
    prompts: tuple[SavedPrompt, ...]
    sampling: Sampling
    reading: ParserConfig  # the name that stored records have
    seed: int
    n: Count
    stop: tuple[str, ...]
    echo: bool
    tier: Tier
    prediction: tuple[TokenId, ...] | None
    receipt: ReceiptTerms | None = None
    show_special: bool = False
    images: tuple[SavedImage, ...] = Field(default=(), exclude_if=_is_empty)
    max_image_tokens: Count | None = Field(default=None, exclude_if=_is_empty)

    @classmethod
    def of(
        cls, tenant: str, scope: str, model: str, stamp: ReplyStamp, prepared: PreparedRequest, tier: Tier
    ) -> Self:
        request = prepared.request
        prompts = [
            SavedPrompt(
                tokens=job.prompt,
                max_tokens=job.sampling.max_tokens,
                text=prompt.text if request.echo and isinstance(prompt, RawText) else None,
            )
            for prompt, job in zip(request.prompts, prepared.jobs[:: request.n], strict=True)
        ]
        images = tuple(_saved_images(prepared))
        return cls(
            version=2 if images else 1,
            tenant=tenant,
            scope=scope,
            model=model,
            stamp=stamp,
            prompts=tuple(prompts),
            sampling=prepared.jobs[0].sampling,
            reading=prepared.parser_config,
            seed=prepared.seed,
            n=request.n,
            stop=request.stop,
            echo=request.echo,
            tier=tier,
            prediction=None if request.prediction is None else prepared.jobs[0].prediction,
            receipt=prepared.receipt,
            show_special=request.show_special,
            images=images,
            max_image_tokens=prepared.max_image_tokens,
        )

    @property
    def image_bytes(self) -> int:
        return sum(len(image.source) for image in self.images)

    def pack(self) -> bytes:
        """As `encode`, but a prompt at a time: one call for them all would hold the GIL for too long."""
        packer, rest = msgpack.Packer(), self.model_dump(exclude={"prompts"})
        parts = [
            packer.pack_array_header(2),
            packer.pack(STORED_VERSION),
            packer.pack_map_header(len(rest) + 1),
        ]
        parts += (packer.pack(name) + packer.pack(value) for name, value in rest.items())
        parts += packer.pack("prompts"), packer.pack_array_header(len(self.prompts))
        return b"".join([*parts, *(packer.pack(prompt.model_dump()) for prompt in self.prompts)])

    @classmethod
    def unpack(cls, data: bytes) -> Self | None:
        """As `decode`, a prompt at a time. None for what is not a head."""
        reader = msgpack.Unpacker(use_list=False, max_buffer_size=len(data))
        fields: dict[str, Any] = {}
        try:
            reader.feed(data)
            if (reader.read_array_header(), reader.unpack()) != (2, STORED_VERSION):
                return None
            for _ in range(reader.read_map_header()):
                if (name := reader.unpack()) == "prompts":
                    count = reader.read_array_header()
                    fields[name] = [SavedPrompt.model_validate(reader.unpack()) for _ in range(count)]
                else:
                    fields[name] = reader.unpack()
            fields["reading"] = {"version": 1, **fields["reading"]}  # version 1 stored no `version`
            return cls.model_validate(fields)
        except (KeyError, ValueError, TypeError, msgpack.UnpackException):
            return None

    def tiles(self, pixels: Callable[[int, int], Awaitable[bytes]]) -> list[tuple[JobTile, ...]]:
        """For each prompt. `pixels` takes the number of an image, and of one of its tiles."""
        tiles: list[list[JobTile]] = [[] for _ in self.prompts]
        for number, image in enumerate(self.images):
            tiles[image.prompt] += (JobTile(t, partial(pixels, number, n)) for n, t in enumerate(image.tiles))
        return list(map(tuple, tiles))

    def to_prepared(self) -> PreparedRequest:
        """Its jobs lack their `tiles`."""
        # Of a prompt, only as much is restored as turning tokens into text looks at.
        request = Request(
            tuple(p.tokens if p.text is None else RawText(p.text) for p in self.prompts),
            self.n,
            stop=self.stop,
            logprobs=None if self.receipt and not self.receipt.scored else self.sampling.logprobs,
            echo=self.echo,
            show_special=self.show_special,
            tier=self.tier,
            prediction=None if self.prediction is None else "",  # its tokens are in the jobs
        )
        jobs = [
            job
            for p in self.prompts
            for job in choice_jobs(p.tokens, self.sampling, p.max_tokens, self.n, self.prediction or ())
        ]
        return PreparedRequest(request, self.seed, tuple(jobs), self.reading, self.receipt)


def _saved_images(prepared: PreparedRequest) -> Iterator[SavedImage]:
    for prompt, placed in enumerate(prepared.images):
        tiles = {each.tile.position: each.tile for each in prepared.jobs[prompt * prepared.request.n].images}
        for each in placed:
            yield SavedImage(
                source=each.input.source,
                param=each.input.param,
                low_detail=each.input.low_detail,
                prompt=prompt,
                tiles=tuple(tiles[position] for position in each.positions),
            )


class StoredUpdate(StoredRecord):
    """A run of one job's tokens, as it is stored."""

    kind: Literal["run"] = "run"
    job: Count
    tokens: tuple[Token, ...]
    finish: Finish | None

    @property
    def start(self) -> int:
        return self.tokens[0].position if self.tokens else 0


def stored_updates(prepared: PreparedRequest, fields: Mapping[str, bytes]) -> list[JobUpdate]:
    """Each job's tokens up to the first that is missing. Runs from different gateways may overlap."""
    runs = []
    for name, data in fields.items():
        if is_run(name):
            with suppress(ProtocolError):
                runs.append(decode(data, StoredUpdate))
    following = {index: first_position(job) for index, job in enumerate(prepared.jobs)}
    updates = []
    for run in sorted(runs, key=lambda run: run.start):
        if run.job in following and run.start <= following[run.job]:
            tokens = run.tokens[following[run.job] - run.start :]
            following[run.job] += len(tokens)
            updates.append(JobUpdate(run.job, tokens, run.finish))
    return updates


def first_position(job: Job) -> int:
    return 1 if job.sampling.score_prompt else len(job.prompt)


def is_run(name: str) -> bool:
    return name[:1].isdigit()


def to_runs(updates: Sequence[JobUpdate]) -> dict[str, bytes]:
    runs = (
        StoredUpdate.model_construct(job=u.job, tokens=u.tokens, finish=u.finish) for u in updates if u.tokens
    )
    return {f"{run.job}:{run.start}:{len(run.tokens)}": encode(run) for run in runs}
