"""The gateway's end of one decoder's process. Every call but `kill` blocks, and none holds the GIL long."""

import json
from collections.abc import Iterator
from contextlib import suppress
from subprocess import PIPE, Popen

from baton.gateway.images.spec import TOO_COSTLY, BadImage, Cuts, DecoderJob, DecoderReply, Size
from baton.host.confinement import EXHAUSTED, command_for

PIECE_CHARS = 2**18


class DecoderLost(Exception):
    """Something else ended the process, which proves nothing about the image."""


class DecoderProcess:
    """It starts at its first job."""

    def __init__(self) -> None:
        self._process: Popen[bytes] | None = None
        self.is_dead = False

    def measure(self, source: str | bytes) -> Size:
        width, height = self._ask(source, None)[0]["size"]
        return width, height

    def cut(self, source: str | bytes, cuts: Cuts) -> list[bytes]:
        return self._ask(source, cuts)[1]

    def kill(self) -> None:
        """From any thread. A call in progress then raises."""
        self.is_dead = True
        if self._process:
            self._process.kill()

    def close(self) -> None:
        self.kill()
        if self._process:
            with suppress(OSError), self._process:  # closes its pipes, and waits
                pass

    def _ask(self, source: str | bytes, cuts: Cuts | None) -> tuple[DecoderReply, list[bytes]]:
        if self._process is None:
            # In a group of its own, since a terminal's Ctrl-C only begins the gateway's drain.
            command = command_for(f"{__package__}.program")
            self._process = Popen(command, stdin=PIPE, stdout=PIPE, process_group=0)
        jobs, replies = self._process.stdin, self._process.stdout
        assert jobs and replies
        if self.is_dead:
            raise DecoderLost
        job = DecoderJob(length=len(source), is_text=isinstance(source, str), cuts=cuts)
        with suppress(BrokenPipeError):
            jobs.write(json.dumps(job).encode() + b"\n")
            jobs.writelines(pieces_of(source))
            jobs.flush()
        if (line := replies.readline()).endswith(b"\n"):
            reply: DecoderReply = json.loads(line)
            if "fault" in reply:
                raise BadImage(*reply["fault"])
            tiles = [replies.read(length) for length in reply["lengths"]]
            if list(map(len, tiles)) == reply["lengths"]:
                return reply, tiles
        self.is_dead = True
        if (status := self._process.wait()) in EXHAUSTED:
            raise BadImage(*TOO_COSTLY)
        if status > 0:
            raise RuntimeError(f"an image decoder's process failed with status {status}")
        raise DecoderLost


def pieces_of(source: str | bytes) -> Iterator[bytes]:
    """A byte for each character. Those beyond ASCII are no part of base64, and neither is their stand-in."""
    for start in range(0, len(source), PIECE_CHARS):
        piece = source[start : start + PIECE_CHARS]
        yield piece.encode("ascii", "replace") if isinstance(piece, str) else piece
