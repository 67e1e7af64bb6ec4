"""A program that measures and decodes images, one after another, until its input ends.

It limits its own time and memory, so that no file can harm the gateway.
"""

import json
import math
import os
import sys
import time
import warnings
from contextlib import suppress
from importlib import import_module

from PIL import Image, PngImagePlugin

from baton.gateway.images.decoding import cut, measure
from baton.gateway.images.files import file_of
from baton.gateway.images.spec import (
    MAX_JPEG_PIXELS,
    MEMORY,
    SECONDS,
    BadImage,
    Cuts,
    DecoderJob,
    DecoderReply,
)
from baton.host.confinement import limit_cpu, limit_memory
from baton.host.heap import trim_heap

NICENESS = 10  # behind the stages, but not so far that a busy server starves it


def answer(job: DecoderJob, source: bytes) -> tuple[DecoderReply, list[bytes]]:
    try:
        data = file_of(source) if job["is_text"] else source
        if job["cuts"] is None:
            return {"lengths": [], "size": measure(data)}, []
        tiles = cut(data, Cuts(*job["cuts"]))
    except BadImage as fault:
        return {"lengths": [], "fault": (fault.reason, fault.code)}, []
    return {"lengths": [len(tile) for tile in tiles]}, tiles


def main() -> None:
    import_module("PIL.WebPImagePlugin")  # or Pillow would import every format's plugin to find it
    Image.MAX_IMAGE_PIXELS = MAX_JPEG_PIXELS
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors write megabytes of history
    warnings.simplefilter("ignore")
    limit_memory(MEMORY)
    os.nice(NICENESS)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # if the machine runs out of memory, Linux ends this process and not a stage
    jobs, replies = sys.stdin.buffer, sys.stdout.buffer
    while line := jobs.readline():
        limit_cpu(math.ceil(time.process_time()) + SECONDS)
        job: DecoderJob = json.loads(line)
        reply, tiles = answer(job, jobs.read(job["length"]))
        replies.writelines([json.dumps(reply).encode(), b"\n", *tiles])
        replies.flush()
        del tiles
        trim_heap(0)


if __name__ == "__main__":
    main()
