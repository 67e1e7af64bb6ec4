"""The gateway's failures. Their text is written for whoever caused them."""

import re
import reprlib
from dataclasses import dataclass

from baton.protocol.errors import SetupError

QUOTE_CHARS = 120

# How a file in base64 begins: as a data URL, or as PNG, JPEG, WebP or GIF.
_ENCODED = re.compile(r"(;base64,|iVBORw0KGgo|/9j/|UklGR|R0lGOD)[\w+/]{8}")


class StartError(SetupError):
    """The gateway cannot start with the options or files that it was given."""


class MeshError(Exception):
    """The mesh cannot serve, or cannot finish, a request. The text is for the client."""


class GrammarError(MeshError):
    """A request's grammar failed in mid-reply, and would again."""


class UnrunnableError(MeshError):
    """The pipeline refuses this request, or fails whenever it runs it."""


class NotFiniteError(MeshError):
    """The model computed a NaN or an infinity for a request, and would again."""


@dataclass(eq=False)
class ApiError(Exception):
    """A request that is refused or has failed; each dialect gives it its own shape."""

    message: str
    status: int = 400
    param: str | None = None
    code: str | None = None
    retry_after: int = 1  # seconds; sent with a 429 or a 503

    def __str__(self) -> str:
        return self.message


class ContextExceeded(ApiError):
    """A prompt leaves no room for a reply. `tokens` is None where counting stopped early."""

    def __init__(self, limit: int, tokens: int | None, param: str) -> None:
        size = f"more than {limit}" if tokens is None else tokens
        subject = "messages" if param == "messages" else "prompt"
        # Clients know an overflow by its words: most by OpenAI's, and LangChain by "prompt is too long".
        super().__init__(
            f"This model's maximum context length is {limit} tokens. However, your {subject} resulted in "
            f"{size} tokens, so the prompt is too long. Please reduce the length of the {subject}.",
            param=param,
            code="context_length_exceeded",
        )
        self.limit = limit
        self.tokens = tokens


def as_api_error(error: Exception) -> ApiError:
    """What to tell the client, who learns nothing of a fault of the gateway's own."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, GrammarError):
        return ApiError(str(error), code="invalid_grammar")
    if isinstance(error, NotFiniteError):
        return ApiError(str(error), status=500, code="not_finite")
    if isinstance(error, MeshError):
        return ApiError(str(error), status=503, code="mesh_unavailable")
    return ApiError("The gateway failed on this request; its log has the cause.", status=500, code="internal")


class _BriefRepr(reprlib.Repr):
    def repr_str(self, x: str, level: int) -> str:
        return "'[data left out]'" if _ENCODED.search(x, 0, 2 * QUOTE_CHARS) else super().repr_str(x, level)


def quote(value: object) -> str:
    """A client's value, made short and printable for a message. It shows nothing of an image."""
    brief = _BriefRepr()
    brief.maxstring, brief.maxlevel = QUOTE_CHARS, 3
    text = brief.repr(value)
    return text if len(text) <= QUOTE_CHARS else text[:QUOTE_CHARS] + "…"


def unsupported(param: str, advice: str) -> ApiError:
    message = f"`{param}` is not supported, and ignoring it would change the answer. {advice}"
    return ApiError(message, param=param, code="unsupported_parameter")
