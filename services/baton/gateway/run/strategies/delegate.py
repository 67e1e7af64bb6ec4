"""The requested model lists subtasks, another does them in one batch, and the first composes the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from baton.gateway.errors import ApiError
from baton.gateway.request import JsonSchema, Request
from baton.gateway.run.strategies.fields import Delegate
from baton.gateway.run.strategies.subrequests import SEAM_TOKENS, SubrequestRunner

PLAN = """\
Do not answer yet. List the separate questions in the request above, at most {most}, each in full with its \
facts. If there is only one, list only that. Reply in JSON."""
SUBTASK = """\
Work out only this part, and give its result:
{subtask}"""
COMPOSE = """\
Results for parts of the request, which may be wrong:

{results}

Now give your own complete answer to the request above."""


@dataclass(frozen=True)
class DelegateStrategy:
    runner: SubrequestRunner
    options: Delegate
    worker: str  # `options.model`, resolved

    @classmethod
    def of(cls, runner: SubrequestRunner, options: Delegate) -> "DelegateStrategy":
        try:
            return cls(runner, options, runner.engine.catalog.resolve(options.model))
        except ApiError as error:
            error.param = "delegate.model"
            raise

    async def check(self) -> None:
        runner, options = self.runner, self.options
        runner.engine.catalog.check_offered(self.worker)
        plan, result, most = options.plan_tokens, options.subtask_tokens, options.subtasks
        composing = self._compose([""] * most, [""] * most)
        for model, request, blanks in (
            (runner.model, self._plan(), [plan]),
            (self.worker, self._subtasks([""]), [plan, result]),
            (runner.model, composing, [plan, *[result + SEAM_TOKENS] * most, 1]),
        ):
            await runner.require_room(model, request, blanks, "delegate")

    async def run(self) -> Request:
        runner, options = self.runner, self.options
        (plan,) = await runner.run("plan", runner.model, self._plan())
        subtasks = read_plan(plan)[: options.subtasks]
        if len(subtasks) < 2:
            return runner.answer("")
        asked = await runner.clip(self.worker, subtasks, options.plan_tokens)
        results = await runner.run("subtasks", self.worker, self._subtasks(asked))
        return self._compose(
            await runner.clip(runner.model, subtasks, options.plan_tokens, in_all=True),
            await runner.clip(runner.model, results, options.subtask_tokens),
        )

    def _plan(self) -> Request:
        most = self.options.subtasks
        # Asked for bare strings, a small model leaves them empty.
        subtask = _only("question", {"type": "string"})
        listed = {"type": "array", "items": subtask, "minItems": 1, "maxItems": most}
        constraint = JsonSchema(_only("subtasks", listed), "delegate")
        return self.runner.step([PLAN.format(most=most)], self.options.plan_tokens, constraint=constraint)

    def _subtasks(self, subtasks: Sequence[str]) -> Request:
        notes = [SUBTASK.format(subtask=subtask) for subtask in subtasks]
        return self.runner.step(notes, self.options.subtask_tokens, asked_as=self.options.model)

    def _compose(self, subtasks: Sequence[str], results: Sequence[str]) -> Request:
        parts = (f"Part: {each}\nResult: {result}" for each, result in zip(subtasks, results, strict=True))
        return self.runner.answer(COMPOSE.format(results="\n\n".join(parts)))


def read_plan(text: str) -> list[str]:
    """The distinct subtasks. Of a plan that its budget cut short, those that are whole."""
    try:
        listed = from_json(text, allow_partial=True).get("subtasks", [])
    except ValueError:  # cut before its first brace, or it escapes half a surrogate pair
        return []
    return list(dict.fromkeys(filter(None, (each.get("question", "").strip() for each in listed))))


def _only(name: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {name: schema}, "required": [name], "additionalProperties": False}
