"""The tensors of each encoder, named as they are published."""

from tests.support.checkpoints.shards import RandomTensor
from tests.support.checkpoints.tensors import random_linear, random_matrix, random_norm


def _layer_norm(name, size):
    return [random_norm(name, size), RandomTensor(f"{name}.bias", (size,), 0, 0.1)]


def _tables(config, **keys):
    for name, key in keys.items():
        spread = 1 if name == "word" else 0.5
        yield RandomTensor(
            f"embeddings.{name}_embeddings.weight", (config[key], config["hidden_size"]), 0.1, spread
        )


def _bert_trunk(config):
    hidden, width = config["hidden_size"], config["intermediate_size"]
    yield from _tables(
        config, word="vocab_size", position="max_position_embeddings", token_type="type_vocab_size"
    )
    yield from _layer_norm("embeddings.LayerNorm", hidden)
    for stem in map("encoder.layer.{}".format, range(config["num_hidden_layers"])):
        for name, gain in (
            ("self.query", 1.5),
            ("self.key", 1.25),
            ("self.value", 1),
            ("output.dense", 0.75),
        ):
            yield from random_linear(f"{stem}.attention.{name}", hidden, hidden, gain, True)
        yield from _layer_norm(f"{stem}.attention.output.LayerNorm", hidden)
        yield from random_linear(f"{stem}.intermediate.dense", width, hidden, 1.5, True)
        yield from random_linear(f"{stem}.output.dense", hidden, width, 0.75, True)
        yield from _layer_norm(f"{stem}.output.LayerNorm", hidden)


def bert_tensors(config, scores):
    hidden, is_bert = config["hidden_size"], config["model_type"] == "bert"
    stem = ("bert." if is_bert else "roberta.") * scores
    yield from (each._replace(name=stem + each.name) for each in _bert_trunk(config))
    first = "classifier.dense" if scores and not is_bert else f"{stem}pooler.dense"
    yield from random_linear(first, hidden, hidden, 1, True)
    if scores:
        yield from random_linear("classifier" if is_bert else "classifier.out_proj", 1, hidden, 2, True)


def nomic_tensors(config):
    hidden, width = config["hidden_size"], config["intermediate_size"]
    yield from _tables(config, word="vocab_size", token_type="type_vocab_size")
    yield from _layer_norm("emb_ln", hidden)
    for stem in map("encoder.layers.{}".format, range(config["num_hidden_layers"])):
        yield random_matrix(f"{stem}.attn.Wqkv", 3 * hidden, hidden, 1.25)
        yield random_matrix(f"{stem}.attn.out_proj", hidden, hidden, 0.75)
        yield random_matrix(f"{stem}.mlp.fc11", width, hidden)
        yield random_matrix(f"{stem}.mlp.fc12", width, hidden)
        yield random_matrix(f"{stem}.mlp.fc2", hidden, width, 0.75)
        yield from (*_layer_norm(f"{stem}.norm1", hidden), *_layer_norm(f"{stem}.norm2", hidden))
