"""Downloads the mmproj file of a hub model that is served before it has been pulled."""

import structlog

from baton.model.checkpoint.gguf.mmproj import MmprojFiles
from baton.model.checkpoint.gguf.preview import HubPreview
from baton.model.checkpoint.hub import HubSnapshot
from baton.model.errors import ModelError
from baton.model.fields import reading
from baton.model.gguf.mmproj.contents import tower_contents
from baton.model.gguf.mmproj.describe import kind_of
from baton.model.gguf.mmproj.pairing import published_mmprojs


def fetch_mmproj(snapshot: HubSnapshot, first: str) -> None:
    """Before the model's own files, so that where those are whole, the mmproj has come too.

    A tower that Baton does not run is not worth its download, and no failure here stops the model.
    """
    if not (names := published_mmprojs(snapshot.known_names(), first)):
        return
    try:
        files = MmprojFiles(names[0], HubPreview(snapshot), names[0])
        with reading(names[0]):
            kind_of(tower_contents(files.metadata, files.tensors))
        snapshot.file(names[0])
    except ModelError as error:
        structlog.get_logger().warning("the model's mmproj file is not downloaded", reason=str(error))
