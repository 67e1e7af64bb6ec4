"""What goes wrong in asking the hub, in the user's terms."""

import contextlib
from collections.abc import Iterator

from huggingface_hub import constants, errors

from baton.model.errors import ModelError


class NoSuchHubModel(ModelError):
    """The repository does not exist, or is private."""


class NoSuchHubFile(ModelError):
    """The repository exists and the file does not."""


@contextlib.contextmanager
def explained(name: str, what: str, revision: str) -> Iterator[None]:
    """Around a question for `what` of the repository `name`."""
    try:
        yield
    except ModelError:
        raise
    except errors.GatedRepoError as error:
        raise ModelError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, "
            "then set HF_TOKEN or run `hf auth login`."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise NoSuchHubModel(
            f"{name} is neither a folder here nor a model on the hub. Check the spelling; "
            "for a private model, set HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise ModelError(f"{name} has no revision {revision} on the hub. Check --revision.") from error
    except errors.RemoteEntryNotFoundError as error:
        raise NoSuchHubFile(f"{name} has no {what} on the hub.") from error
    except Exception as error:  # the HTTP client's own classes vary with the library's version
        cause = error.__cause__ or error
        reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
        raise ModelError(
            f"Cannot download {what} of {name} into {constants.HF_HUB_CACHE}: {reason.rstrip('.')}. "
            "Check the name, the network and the disk, or give a folder."
        ) from error
