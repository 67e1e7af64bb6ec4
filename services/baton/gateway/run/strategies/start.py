"""A strategy as one request: checked before any work, and silent until its answer streams."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace

from baton.gateway.access.admission import Reservation
from baton.gateway.errors import ApiError
from baton.gateway.grammar.client import constrained
from baton.gateway.request import Conversation, Delta, ReplyStamp, Request, StrategyUsage, Usage
from baton.gateway.run.engine import Engine, RequestOutput
from baton.gateway.run.images import with_files
from baton.gateway.run.strategies.delegate import DelegateStrategy
from baton.gateway.run.strategies.fields import Delegate, Refine
from baton.gateway.run.strategies.refine import RefineStrategy
from baton.gateway.run.strategies.subrequests import SubrequestRunner, size_of
from baton.gateway.run.tally import note_model


@dataclass(eq=False, kw_only=True)
class StrategyOutput(RequestOutput):
    """The answer's deltas, and every step's usage. The hidden work runs in the task that reads it."""

    steps: list[tuple[str, RequestOutput]]  # by name, as they start
    answer: Callable[[], Awaitable[RequestOutput]]  # does the hidden work, and starts the last step

    @property
    def usage(self) -> Usage:
        steps = tuple(
            StrategyUsage(name, o.model.name, len(o.prepared.jobs), o.usage) for name, o in self.steps
        )
        return Usage(
            sum(step.usage.prompt_tokens for step in steps),
            sum(step.usage.completion_tokens for step in steps),
            sum(step.usage.cached_tokens for step in steps),
            steps[-1].usage.predicted if steps else None,
            sum(step.usage.reasoning_tokens for step in steps),
            steps=steps,
        )

    @property
    def draft_counts(self) -> tuple[int, int]:
        counts = [output.draft_counts for _, output in self.steps]
        return sum(checked for checked, _ in counts), sum(accepted for _, accepted in counts)

    async def __aiter__(self) -> AsyncIterator[list[Delta]]:
        output = await self.answer()
        self.steps.append(("answer", output))
        self.stamp = output.stamp
        async for deltas in output:
            self.tier, self.first_token_at = output.tier, output.first_token_at
            await self._count_if(output.is_finished)
            yield deltas


@asynccontextmanager
async def start_strategy(
    engine: Engine,
    name: str,
    stamp: ReplyStamp,
    request: Request,
    reservation: Reservation,
    options: Refine | Delegate,
    *,
    resumable: bool = False,
) -> AsyncIterator[RequestOutput]:
    """As `Engine.start`."""
    _refuse_conflicts("refine" if isinstance(options, Refine) else "delegate", request, resumable)
    note_model(name)
    counting, engine = engine.counting, replace(engine, meter=None)  # the steps are counted as one reply
    tier = reservation.key.choose_tier(request.tier)
    reservation.join(tier)
    # Only each step holds its model, so a delegate's two need not fit in memory together.
    async with engine.catalog.using(name, request.keep_alive):
        model, prepared = await engine.prepare(name, request, reservation)
        stamped = engine.stamped(stamp, model, prepared)
    request = with_files(request, prepared)
    runner = SubrequestRunner(engine, name, stamp, replace(request, seed=prepared.seed), reservation)
    strategy = (
        RefineStrategy(runner, options)
        if isinstance(options, Refine)
        else DelegateStrategy.of(runner, options)
    )
    await strategy.check()
    await constrained(model, prepared, reservation)
    async with AsyncExitStack() as stack:

        async def answer() -> RequestOutput:
            last = await strategy.run()
            reservation.hold(bytes=size_of(last) - size_of(request))
            return await stack.enter_async_context(engine.start(name, stamped, last, reservation))

        output = StrategyOutput(
            model, prepared, stamped, reservation, tier, steps=runner.steps, answer=answer
        )
        with counting(output):
            yield output


def _refuse_conflicts(strategy: str, request: Request, resumable: bool) -> None:
    (chat,) = request.prompts
    assert isinstance(chat, Conversation)
    for given, param, reason in (
        (request.n > 1, "n", "it gives one answer"),
        (request.receipt, "receipt", "the answer's prompt cannot be rebuilt from the request"),
        (resumable, "X-Baton-Resumable", "a stream's record holds no hidden steps"),
        (chat.continue_final, "continue_final_message", "it adds to the end of the conversation"),
        (not chat.add_generation_prompt, "add_generation_prompt", "each step is a turn of the assistant's"),
    ):
        if given:
            raise ApiError(
                f"`{param}` cannot be set with `{strategy}`, since {reason}. Leave one out.",
                param=param,
                code="unsupported_parameter",
            )
