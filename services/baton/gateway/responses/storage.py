"""Where a gateway stores responses, for how long, and in how much room."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from baton.gateway.errors import StartError
from baton.gateway.options import GatewayOptions

DISK_SPACE = 8 * 2**30
BUS_SPACE = 160 * 2**20


@dataclass(frozen=True)
class Storage:
    seconds: float = GatewayOptions.response_seconds
    space: int = BUS_SPACE  # bytes
    folder: Path | None = None  # None: on the bus

    @classmethod
    def of(cls, options: GatewayOptions) -> Self:
        if options.response_store == "bus":
            return cls(options.response_seconds, options.response_space or BUS_SPACE)
        if options.data_dir is None:
            raise StartError("This user has no home folder to store responses in. Give a --data-dir.")
        return cls(options.response_seconds, options.response_space or DISK_SPACE, options.data_dir)
