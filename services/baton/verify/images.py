"""Whether the server read the request's images, and with this machine's tower. No weights are run here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

from baton.gateway.chat.prepare import PreparedRequest
from baton.gateway.errors import ApiError, quote
from baton.gateway.images.fetching import NOT_ALLOWED, is_url
from baton.gateway.request import MessageImage
from baton.gateway.run.receipt import tiles_of
from baton.model.checkpoint.base import Checkpoint
from baton.protocol.receipt import TOWER_DIGITS, ImagesReceipt
from baton.verify.verdicts import CannotTell, Mismatch

_URL = "Put the data that the server had in its place, or list its host with --fetch-images."


def require_tower(claim: ImagesReceipt, checkpoint: Checkpoint) -> None:
    advice = "Give the model that was served with --model, and any projector file with --mmproj."
    if checkpoint.tower is None:
        raise CannotTell(f"The receipt covers images. {checkpoint.why_no_tower} {advice}")
    if claim.tower != (own := checkpoint.tower.fingerprint[:TOWER_DIGITS]):
        raise CannotTell(
            f"The receipt's tower is {claim.tower}, and that of {quote(checkpoint.name)} is {own}: "
            f"other weights for images, or other settings for scaling them. {advice}"
        )


def require_tiles(claim: ImagesReceipt | None, prepared: PreparedRequest) -> None:
    """Compares pixels and sizes. A tile in another place means another prompt, which is checked later."""
    params = (each.image.param for each in prepared.placed for _ in each.positions)
    for claimed, own, param in zip_longest(claim.tiles if claim else (), tiles_of(prepared), params):
        if own is None:
            raise Mismatch("The server read more images than the request has.")
        if claimed is None:
            raise Mismatch(f"The server did not read all of the image in `{param}`.")
        if claimed.model_copy(update={"position": own.position}) != own:
            is_alike = (claimed.width, claimed.height) == (own.width, own.height)
            sizes = f"{claimed.width} x {claimed.height} pixels, and should be {own.width} x {own.height}"
            cause = "The pixels differ" if is_alike else f"A tile is {sizes}"
            raise Mismatch(f"The server read another image than that in `{param}`. {cause}.")


def require_seen(unseen: Sequence[MessageImage], was_blind: bool) -> None:
    """A server could pretend to read only text, or to fail at a URL. Other causes are the request's."""
    if image := next((each for each in unseen if was_blind or is_url(each.source)), None):
        cause = "it ran the model with no tower" if was_blind else "it did not fetch its URL"
        raise CannotTell(
            f"Every token matches, but the server left out the image in `{image.param}`: {cause}. If you "
            "expect that, add --allow-unseen-images."
        )


@contextmanager
def explaining(images: Sequence[MessageImage]) -> Iterator[None]:
    """Says why one cannot be read. What a URL gave the server is unknown, so a difference is no proof."""
    urls = [image.param for image in images if is_url(image.source)]
    try:
        yield
    except ApiError as error:
        if error.param not in {image.param for image in images}:
            raise
        if error.code == NOT_ALLOWED:
            raise CannotTell(
                f"The image in `{error.param}` is a URL that may not be fetched. {_URL}"
            ) from None
        raise CannotTell(str(error)) from None
    except Mismatch as difference:
        if not urls:
            raise
        raise CannotTell(
            f"The prompt differs, but the image in `{urls[0]}` is a URL, from which the server may have had "
            f"something else. {_URL} ({difference})"
        ) from None
