"""Holds `baton verify` against honest and dishonest servers, on real models.

From the repository's root, on Linux: python -m ops.bench.audit
It exits 1 if a forgery passes or an honest reply is refused.
"""

import argparse
import asyncio
import copy
import re
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from baton.kernels import kernel_sets
from baton.model.checkpoint.reader import open_checkpoint
from baton.verify.check import Verifier
from baton.verify.exchange import parse_exchange
from baton.verify.options import VerifyOptions
from baton.verify.verdicts import Mismatch
from ops.bench.suite.models import CHECKPOINTS
from ops.bench.support.pages import RESULTS, table, write_regions
from tests.support.servers import SMOL, Server, serve, wait_for

TOKENS, TEMPERATURE = 64, 0.7
TOPICS = ("tides", "bread", "chess", "vaccines", "bridges", "jazz", "volcanoes", "inflation", "bees", "maps")
FORMS = ("Explain {} to a child.", "Write a paragraph on the history of {}.")

Json = dict[str, Any]


def questions(count: int) -> list[Json]:
    prompts = [form.format(topic) for form in FORMS for topic in TOPICS][:count]
    common = {"model": SMOL, "max_tokens": TOKENS, "ignore_eos": True, "temperature": TEMPERATURE}
    return [
        common | {"messages": [{"role": "user", "content": prompt}], "seed": seed, "receipt": True}
        for seed, prompt in enumerate(prompts)
    ]


def ask(server: Server, requests: Sequence[Json], changes: Sequence[Json] | None = None) -> list[Json]:
    """All at once. The server acts on `changes`, and the saved request does not show them."""

    def one(request: Json, change: Json) -> Json:
        status, response = server.request("/v1/chat/completions", request | {"model": server.model} | change)
        if status != 200:
            raise RuntimeError(response)
        return {"request": request, "response": response}

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(one, requests, changes or [{}] * len(requests)))


def tokens(saved: Json) -> list[int]:
    return list(saved["response"]["receipt"]["choices"][0]["tokens"])


def disguised(forged: Sequence[Json], honest: Sequence[Json]) -> list[Json]:
    """With every label of the honest reply, so that only computing can tell them apart."""
    for fake, real in zip(forged, honest, strict=True):
        reply, labels = fake["response"], real["response"]
        reply |= {name: labels[name] for name in ("model", "system_fingerprint")}
        reply["receipt"] = labels["receipt"] | {"choices": reply["receipt"]["choices"]}
    return list(forged)


def reworded(saved: Json) -> Json:
    saved = copy.deepcopy(saved)
    message = saved["response"]["choices"][0]["message"]
    words = list(re.finditer(r"[a-z]{4,}", message["content"]))
    start, end = words[len(words) // 2].span()
    message["content"] = f"{message['content'][:start]}not{message['content'][end:]}"
    return saved


def through_a_recovery(server: Server, requests: Sequence[Json]) -> list[Json]:
    """Streams, with a stage killed once each has begun."""
    received: list[list[Json]] = [[] for _ in requests]
    stage = server.workers("stage")[0]

    def read(request: Json, chunks: list[Json]) -> Json:
        stream = server.client.chat.completions.create(
            model=SMOL, messages=[], stream=True, extra_body=request
        )
        for chunk in stream:
            chunks.append(chunk.to_dict())
        return {"request": request | {"stream": True}, "response": chunks}

    with ThreadPoolExecutor(len(requests)) as pool:
        results = pool.map(read, requests, received)
        wait_for(lambda: min(map(len, received)) > 8, 120, "the first tokens")
        stage.kill()
        if any("receipt" in chunks[-1] for chunks in received):
            raise RuntimeError("a reply ended before the stage was killed")
        return list(results)


def collect(count: int) -> tuple[dict[str, list[Json]], dict[str, list[Json]]]:
    """The replies that must pass, and those that must not."""
    asked, few = questions(count), questions(max(2, count // 4))
    honest: dict[str, list[Json]] = {}
    forged: dict[str, list[Json]] = {}
    with serve(SMOL, "--stages", "2", "--draft", "off") as server:
        plain = honest[f"In a batch of {count}"] = ask(server, asked)
        honest["Alone"] = [ask(server, [request])[0] for request in few[:2]]
        tiers = [r | {"service_tier": ("priority", "flex")[i % 2]} for i, r in enumerate(few)]
        mixed = honest["Fast and flex tiers"] = ask(server, tiers)
        if {each["response"]["service_tier"] for each in mixed} != {"priority", "flex"}:
            raise RuntimeError("the tiers were not granted")
        texts = [each["response"]["choices"][0]["message"]["content"] for each in plain]
        stats = {"stream_options": {"include_draft_stats": True}}
        speculated = honest["Speculation, from a prediction"] = [
            ask(server, [request | stats | {"prediction": {"type": "content", "content": text}}])[0]
            for request, text in zip(few, texts, strict=False)
        ]
        if not all(
            each["response"]["usage"]["draft_tokens_details"]["accepted_tokens"] for each in speculated
        ):
            raise RuntimeError("a reply accepted no draft")

        forged["A word edited in the text"] = list(map(reworded, plain))
        bans = [{"logit_bias": {str(tokens(each)[TOKENS // 2]): -100}} for each in plain]
        forged["A word replaced, with ids and digests to match"] = disguised(ask(server, asked, bans), plain)
        for served in (0.8, 0.71):
            warmer = disguised(ask(server, asked, [{"temperature": served}] * count), plain)
            for fake, real in zip(warmer, plain, strict=True):
                kind, what = (honest, "no") if tokens(fake) == tokens(real) else (forged, "a")
                kind.setdefault(f"Temperature {served} for {TEMPERATURE}, {what} token changed", []).append(
                    fake
                )
        honest["A stage killed in mid-stream"] = through_a_recovery(server, few)
    own, *others = kernel_sets()
    other = "avx2" if "avx2" in others else "scalar"
    with serve(SMOL, "--isa", other, "--draft", "off") as server:
        honest[f"Served on `{other}`, checked on `{own}`"] = ask(server, few)
    with serve(SMOL, "--quant", "int8", "--draft", "off") as server:
        forged["int8 passed off as bf16"] = disguised(ask(server, asked), plain)
    with serve(CHECKPOINTS["360m"], "--draft", "off") as server:
        forged["360M passed off as 135M"] = disguised(ask(server, asked), plain)
    return honest, forged


def judge() -> Callable[[Json], str]:
    """Gives the difference in a reply, or nothing."""
    verifier = Verifier(open_checkpoint(SMOL), VerifyOptions())

    def difference(saved: Json) -> str:
        try:
            asyncio.run(verifier.check(parse_exchange(saved)))
        except Mismatch as found:
            return str(found)
        return ""

    return difference


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true", help="a short run that leaves the docs alone")
    smoke = parser.parse_args().smoke
    honest, forged = collect(2 if smoke else 20)
    difference, rows, wrong = judge(), [], 0
    for expected, cases in (("refused", forged), ("passed", honest)):
        for name, replies in cases.items():
            began = time.monotonic()
            found = list(map(difference, replies))
            refused = sum(map(bool, found))
            right = refused if cases is forged else len(found) - refused
            wrong += len(found) - right
            at_token = sum(text.startswith("Choice") for text in found)
            rows.append([name, f"{right} of {len(found)} {expected}", str(at_token) if refused else ""])
            print(
                f"{name}: {(time.monotonic() - began) / len(found):.2f} s each. {found[0]}", file=sys.stderr
            )
    text = table(["Reply", "Result", "Refused at a token"], rows)
    print(text)
    if not smoke:
        write_regions(RESULTS / "reliability.md", {"audit": text})
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
