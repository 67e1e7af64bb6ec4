"""Tools that this server cannot offer to a model, and what their client is told, in any dialect.

Agents send a hosted tool such as `web_search` beside their own in every request, so it is skipped with a
warning. A request that can only mean that tool is refused.
"""

from collections.abc import Sequence

from baton.gateway.errors import ApiError, quote
from baton.gateway.request import SightNeed

MOST_WARNINGS = 16


def skip_warnings(kinds: Sequence[str]) -> tuple[str, ...]:
    """For a reply's `warnings`."""
    return tuple(f"The hosted tool {quote(kind)} was skipped." for kind in sorted(set(kinds))[:MOST_WARNINGS])


def refuse_if_alone(kinds: Sequence[str], *, others: bool, param: str = "tools") -> None:
    """`others` is whether the reply has any other tool to call, or is meant to call none."""
    if kinds and not others:
        raise ApiError(
            f"`{param}` asks only for {quote(kinds[0])}, and this server runs no hosted tools. "
            "Take it out, or define a tool that the client runs.",
            param=param,
        )


def needs_images(kind: str, param: str) -> SightNeed:
    return SightNeed(
        param, f"`{param}` is a {quote(kind)} tool, which is not supported, since its results are images"
    )


def never_offered(kind: str, param: str, instead: str) -> ApiError:
    """For a tool that the client would run, and so cannot be skipped."""
    return ApiError(f"`{param}` is a {quote(kind)} tool, which is not supported. {instead}", param=param)
