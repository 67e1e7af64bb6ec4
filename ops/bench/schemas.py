"""Asks a real model for a reply to each of 300 schemas of JSONSchemaBench, and validates the replies.

From the repository's root: python -m ops.bench.schemas FOLDER
FOLDER is `data` in a copy of https://github.com/guidance-ai/jsonschemabench.
It exits 1 if an invalid reply was passed off as valid, or a grammar failed within a reply.
"""

import argparse
import json
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jsonschema import Draft202012Validator, validators

from ops.bench.support.pages import publish, table
from tests.support.servers import SMOL, Server, serve

EACH_SET = 30
AT_ONCE = 12
PROMPT_CHARS, TOKENS = 1200, 256
OUTCOMES = ("Refused", "Valid", "Cut short", "Stopped by the final check", "Invalid", "Grammar failed")


def outcome(server: Server, path: Path, strict: bool) -> str:
    schema = json.loads(path.read_bytes())
    question = f"Write a short JSON value for this schema.\n{json.dumps(schema)[:PROMPT_CHARS]}"
    form = {"type": "json_schema", "json_schema": {"name": "value", "schema": schema, "strict": strict}}
    body = {"messages": [{"role": "user", "content": question}], "response_format": form}
    status, reply = server.request(
        "/v1/chat/completions", body | {"max_tokens": TOKENS, "seed": 0}, timeout=600
    )
    if status != 200:
        print(path.parent.name, path.name, message := reply["error"]["message"], file=sys.stderr)
        is_refusal = status == 400 and "cannot be enforced" in message
        return (
            "Refused" if is_refusal else "Stopped by the final check" if status == 422 else "Grammar failed"
        )
    if reply["choices"][0]["finish_reason"] == "length":
        return "Cut short"
    kind, text = (
        validators.validator_for(schema, Draft202012Validator),
        reply["choices"][0]["message"]["content"],
    )
    if error := next(kind(schema, format_checker=kind.FORMAT_CHECKER).iter_errors(json.loads(text)), None):
        print(path.parent.name, path.name, "invalid:", error.message[:300], file=sys.stderr)
    return "Invalid" if error else "Valid"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--smoke", action="store_true", help="leave the docs alone")
    options = parser.parse_args()
    sets = sorted(each for each in options.folder.iterdir() if each.is_dir())
    paths = [path for each in sets for path in random.Random(0).sample(sorted(each.glob("*.json")), EACH_SET)]
    with serve(SMOL, "--quant", "int8", "--draft", "off") as server, ThreadPoolExecutor(AT_ONCE) as pool:
        results = {
            strict: Counter(pool.map(outcome, [server] * len(paths), paths, [strict] * len(paths)))
            for strict in (True, False)
        }
    rows = [
        [str(strict).lower(), len(paths), *(counts[o] for o in OUTCOMES)]
        for strict, counts in results.items()
    ]
    text = table(["`strict`", "Schemas", *OUTCOMES], rows)
    publish("quality.md", "schemas", text, write=not options.smoke)
    return int(any(counts["Invalid"] or counts["Grammar failed"] for counts in results.values()))


if __name__ == "__main__":
    sys.exit(main())
