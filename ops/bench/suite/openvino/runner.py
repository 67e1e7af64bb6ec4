"""Times loads on OpenVINO GenAI's continuous batching, in the environment that holds it.

Its arguments are a GGUF file and the scheduler's settings. It writes a line of JSON when the file is loaded
or refused, and one more for each load that it reads. Only `generate` is timed, and it is greedy.
"""

import json
import os
import sys
import time
from functools import partial

import numpy as np
import openvino
import openvino_genai


def run(pipeline: openvino_genai.ContinuousBatchingPipeline, prompts: list[list[int]], tokens: int) -> dict:
    config = openvino_genai.GenerationConfig(max_new_tokens=tokens, ignore_eos=True)
    tensors = [openvino.Tensor(np.array([prompt], np.int64)) for prompt in prompts]
    start = time.perf_counter()
    replies = pipeline.generate(tensors, [config] * len(tensors))
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "tokens": [len(reply.m_generation_ids[0]) for reply in replies]}


def main() -> None:
    answer = partial(print, file=os.fdopen(os.dup(1), "w"), flush=True)
    os.dup2(2, 1)  # the library writes to stdout too
    path, settings = sys.argv[1], json.loads(sys.argv[2])
    scheduler = openvino_genai.SchedulerConfig()
    for name, value in settings.items():
        setattr(scheduler, name, value)
    try:
        pipeline = openvino_genai.ContinuousBatchingPipeline(path, scheduler, "CPU")
    except (RuntimeError, LookupError) as error:
        answer(json.dumps({"refused": str(error).strip().splitlines()[-1]}))
        return
    answer("{}")
    for line in sys.stdin:
        answer(json.dumps(run(pipeline, **json.loads(line))))


if __name__ == "__main__":
    main()
