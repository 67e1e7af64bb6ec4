"""Valid requests that have several fields at their limits at once, in every dialect."""

import random
from itertools import count

from baton.gateway.api.common.generation_body import MAX_BIASES
from baton.gateway.api.openai import requests as limits
from baton.gateway.grammar.client import MAX_CHOICES as MAX_OPTIONS
from baton.gateway.limits import MAX_NODES, MAX_PREDICTION_TOKENS, MAX_REQUEST_TOKENS, MAX_SEQUENCES
from baton.protocol.defaults import MAX_STOP_CHARS, MAX_STOPS
from baton.protocol.sampling import MAX_TOP_LOGPROBS

LETTERS = "abcdefghij"
MOST_TOOLS = 1024
MOST_TEXT_TOKENS = 2**19  # larger prompts are sent as ids, which leaves out only the tokenizer's own time
MOST_ID_BYTES = 14 * 2**20
FIELDS = {
    "/v1/completions": ["prompts", "n", "length", "logprobs", "bias", "stop", "prediction", "grammar"],
    "/v1/chat/completions": ["messages", "n", "length", "logprobs", "bias", "stop", "prediction", "grammar"],
    "/v1/responses": ["messages", "length", "logprobs", "grammar"],
    "/v1/messages": ["messages", "length", "stop", "grammar"],
}


def heavy_requests(seed, vocab, context):
    """An endless series of (path, body). About half of those with many sequences only just fit the limit."""
    for number in count():
        yield _Draw(random.Random(f"{seed}:{number}"), vocab, context).request()


class _Draw:
    def __init__(self, chance, vocab, context):
        self.chance, self.vocab, self.context = chance, vocab, context
        (self.path,) = chance.choices(list(FIELDS), [5, 3, 1, 1])
        fields = [*FIELDS[self.path], "reply", "ignored"]
        self.large = set(chance.sample(fields, chance.randint(3, 6)))
        self.cost = 0  # of one sequence, roughly

    def size(self, field, limit, usual=1):
        return limit if field in self.large else usual

    def text(self, tokens):
        words = [f" {letter}" for letter in self.chance.choices(LETTERS, k=min(tokens, 997))]
        return "".join(words) * (tokens // 997) + "".join(words[: tokens % 997])

    def word(self, letters):
        return "".join(self.chance.choices(LETTERS, k=letters))

    def request(self):
        chance = self.chance
        length = self.size("length", self.context * chance.choice([50, 90]) // 100, 12)
        reply = self.size("reply", self.context, 4)
        body = {"stream": chance.random() < 0.5}
        if "ignored" in self.large:
            body["x_trace"] = [{"a": 1}] * (MAX_NODES // 3)
        if self.path == "/v1/responses":
            body |= {"input": self.messages(length), "max_output_tokens": max(reply, 16)}
            body |= {"top_logprobs": self.size("logprobs", MAX_TOP_LOGPROBS, 0)}
            if "grammar" in self.large:
                body["text"] = {"format": {"type": "json_schema", "name": "s", "schema": self.schema()}}
        elif self.path == "/v1/messages":
            body |= {"messages": self.messages(length), "max_tokens": reply, "stop_sequences": self.stops()}
            if "grammar" in self.large:
                tools = range(chance.choice([16, MOST_TOOLS]))
                body["tools"] = [{"name": f"t{n}", "input_schema": {"type": "object"}} for n in tools]
        else:
            body |= self.openai(length, reply)
        return self.path, body

    def openai(self, length, reply):
        chance, chat = self.chance, "chat" in self.path
        body = {"max_tokens": reply, "seed": 1, "stop": self.stops(), "receipt": chance.random() < 0.2}
        body["ignore_eos"] = "grammar" not in self.large and chance.random() < 0.5
        self.cost += length
        if "stop" in self.large:
            body["stop_token_ids"] = chance.sample(range(self.vocab), MAX_STOPS)
        if "bias" in self.large:
            ids = chance.sample(range(self.vocab), min(self.vocab, MAX_BIASES))
            body["logit_bias"] = {str(token): chance.uniform(-5, 5) for token in ids}
            self.cost += len(ids)
        if "prediction" in self.large:
            body["prediction"] = {"type": "content", "content": self.text(MAX_PREDICTION_TOKENS - 8)}
            self.cost += MAX_PREDICTION_TOKENS
        if "grammar" in self.large:
            body |= self.grammar()
        if "logprobs" in self.large:
            echo = not chat and chance.random() < 0.5
            top = MAX_TOP_LOGPROBS
            body |= {"logprobs": True, "top_logprobs": top} if chat else {"logprobs": top, "echo": echo}
            self.cost += (1 + top) * (length * echo + min(reply, self.context - length) * body["ignore_eos"])
        most = MAX_SEQUENCES
        if chance.random() < 0.5:
            most = max(1, min(most, MAX_REQUEST_TOKENS * 95 // 100 // self.cost))
        body["n"] = min(most, self.size("n", limits.MAX_CHOICES))
        if chat:
            return body | {"messages": self.messages(length)}
        return body | {"prompt": self.prompts(self.size("prompts", most // body["n"]), length)}

    def prompts(self, number, length):
        if number * length <= MOST_TEXT_TOKENS and self.chance.random() < 0.5:
            return [self.text(length) for _ in range(number)]
        ids = self.chance.choices(range(10, min(self.vocab, 1000)), k=length + number)
        return [ids[first : first + length] for first in range(min(number, MOST_ID_BYTES // 4 // length))]

    def messages(self, length):
        turns = self.size("messages", self.chance.choice([limits.MAX_MESSAGES - 1, length // 8])) | 1
        roles = ("user", "assistant")
        return [
            {"role": roles[n % 2], "content": self.text(max(1, length // turns - 6))} for n in range(turns)
        ]

    def stops(self):
        number, letters = self.size("stop", MAX_STOPS), self.size("stop", MAX_STOP_CHARS, 8)
        return [self.word(letters) for _ in range(number)]

    def schema(self):
        names = [self.word(12) for _ in range(self.chance.choice([50, 2000]))]
        self.cost += 18 * len(names)
        properties = {name: {"type": "string"} for name in names}
        return {"type": "object", "properties": properties, "required": names}

    def grammar(self):
        kind = self.chance.choice(["choice", "regex", "json"])
        if kind == "json":
            return {"guided_json": self.schema()}
        number, letters = self.chance.choice([(MAX_OPTIONS, 100), (MAX_OPTIONS, 8), (300, 90)])
        options = [self.word(letters) for _ in range(number)]
        self.cost += number * (letters + 1) // 8
        return {"guided_choice": options} if kind == "choice" else {"guided_regex": "|".join(options)}
