"""Ollama's shape for errors, which requests get it, and the words that its clients look for."""

from baton.gateway.errors import ApiError, quote
from baton.gateway.json_body import Json
from baton.gateway.run.catalog import ModelCatalog

LACKING = ("/api/create", "/api/copy", "/api/push", "/api/blobs")
INSTEAD = (
    "A model that Ollama has created on this machine is served in place, and an alias in the configuration "
    "file gives a model another name, system prompt and defaults."
)


def speaks_ollama(path: str) -> bool:
    """Also behind a host that was given as an OpenAI client's base URL. The reverse is that client's."""
    return path.removeprefix("/v1").lstrip("/").startswith("api/") and "/api/v1/" not in path


def error_body(error: ApiError) -> Json:
    return {"error": str(error)}


def not_found(asked: str | None, advice: str) -> ApiError:
    message = f"model {quote(asked)} not found. {advice}"
    return ApiError(message, status=404, param="model", code="model_not_found")


def resolve(catalog: ModelCatalog, asked: str | None) -> str:
    try:
        return catalog.resolve(asked)
    except ApiError as error:
        if error.code == "model_not_found":
            advice = str(error).removeprefix(f"The model {quote(asked)} is not served here. ")
            raise not_found(asked, advice) from None
        raise
