"""A model's name, as people write it.

It is a path if there is such a file or folder. Otherwise a colon may set off a tag, which chooses one GGUF
model of a folder or a repository. An *address*, `local://NAME`, is never a path: it means a model of one of
this machine's stores. Every command reads names, so this imports little.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

# The cache writes the slash as two hyphens, so `owner--name` would open the entry of `owner/name`.
HUB_NAME = re.compile(r"(?!.*--)(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
HUB_ADDRESS = re.compile(r"\A(https://)?(hf|huggingface)\.co/(?=[^/:]+/)")
LOCAL = "local://"


def usual_name(name: str) -> str:
    """The name of the model at an address. Any other name is its own."""
    return name.removeprefix(LOCAL)


class ModelName(NamedTuple):
    place: str  # a path, or a hub repository
    tag: str | None = None

    @classmethod
    def parse(cls, name: str) -> "ModelName":
        if name.startswith(LOCAL) or os.path.exists(os.path.expanduser(name)):
            return cls(name)
        name = HUB_ADDRESS.sub("", name)
        place, _, tag = name.rpartition(":")
        is_place = os.path.isdir(os.path.expanduser(place)) or ("/" in place and HUB_NAME.fullmatch(place))
        return cls(place, tag) if tag and is_place else cls(name)

    @property
    def path(self) -> Path | None:
        """None unless it is on this machine."""
        if self.place.startswith(LOCAL):
            return None
        path = os.path.expanduser(self.place)
        return Path(path).absolute() if os.path.isdir(path) or os.path.isfile(path) else None
