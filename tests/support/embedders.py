"""Random checkpoints of each kind that embeds or scores, as they are published, and the plain run of one."""

import json
import math
import string
from pathlib import Path

import numpy as np

from baton.backends.interface import Runtime, Span
from baton.backends.load import load_layers, load_pooler
from baton.model.checkpoint.reader import open_checkpoint
from baton.model.spec import PAGE_TOKENS
from tests.support.checkpoints.configs import text_config
from tests.support.checkpoints.encoder_tensors import bert_tensors, nomic_tensors
from tests.support.checkpoints.shards import write_shard
from tests.support.checkpoints.tensors import random_linear, text_tensors
from tests.support.direct import forward
from tests.support.tiny import added_token, edit_json, tokenizer_json, write_tokenizer

EMBEDDERS = ("bert", "roberta", "xlm-roberta", "nomic", "gemma", "qwen3")
SCORERS = ("bert-score", "xlm-roberta-score")
ENCODER_TYPES = ("bert", "roberta", "xlm-roberta", "nomic_bert")
STEMS = {"bert": "Bert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta"}
VOCAB, LONGEST = 320, 128
LETTERS = string.ascii_lowercase + string.digits + ".,:!?'-"
PAIRS = [first + second for first in "etaoin" for second in "etaoinshrdlcumwf"]

NOMIC = {
    "architectures": ["NomicBertModel"],
    "model_type": "nomic_bert",
    "auto_map": {
        "AutoConfig": "nomic-ai/nomic-bert-2048--configuration_hf_nomic_bert.NomicBertConfig",
        "AutoModel": "nomic-ai/nomic-bert-2048--modeling_hf_nomic_bert.NomicBertModel",
    },
    "activation_function": "swiglu",
    "rotary_emb_base": 1000,
    "rotary_emb_fraction": 1.0,
    "rotary_scaling_factor": None,
    "layer_norm_epsilon": 1e-12,
    "n_positions": LONGEST,
    "hidden_act": "silu",
    **dict.fromkeys(("causal", "prenorm", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"), False),
    **dict.fromkeys(("rotary_emb_interleaved", "parallel_block", "use_rms_norm"), False),
}
NOMIC_KEYS = {
    "n_embd": "hidden_size",
    "n_inner": "intermediate_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
}


def tiny_embedder(folder, kind="bert", seed=0, dtype="f32", **overrides):
    """Write a model into `folder` and return its path. Overrides are keys of its config."""
    folder, family = Path(folder), kind.removesuffix("-score")
    folder.mkdir(parents=True, exist_ok=True)
    if family in ("gemma", "qwen3"):
        config, tensors = _decoder(family, dtype, overrides)
        _write_byte_tokenizer(folder, config["vocab_size"], family)
    else:
        config, tensors = _encoder(family, kind != family, overrides)
        (_write_word_pieces if family in ("bert", "nomic") else _write_unigrams)(folder)
        if family == "roberta":
            edit_json(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    edit_json(folder / "config.json", **config)
    write_shard(folder / "model.safetensors", tensors, seed, dtype)
    hidden = config["hidden_size"]
    if kind == "gemma":
        dense = [(2 * hidden, False, "linear.Identity"), (hidden, False, "linear.Identity")]
        write_modules(folder, dense=dense, seed=seed)
    elif kind in EMBEDDERS:
        mode = {"qwen3": "lasttoken", "xlm-roberta": "cls_token"}.get(kind, "mean_tokens")
        write_modules(folder, {f"pooling_mode_{mode}": True}, normalise=kind != "nomic")
    if family in ("gemma", "qwen3"):
        prompts = {"query": "Query: ", "document": ""}
        edit_json(folder / "config_sentence_transformers.json", prompts=prompts, default_prompt_name=None)
    return folder


def write_modules(folder, pooling=None, dense=(), normalise=True, seed=0):
    """The files of sentence-transformers. A dense layer is its outputs, its bias and its activation."""
    width = json.loads((folder / "config.json").read_text())["hidden_size"]
    pooling = pooling or {"pooling_mode_mean_tokens": True}
    modules = [("Pooling", {"word_embedding_dimension": width} | pooling, [])]
    modes = pooling.get("pooling_mode") or [key for key in pooling if "mode" in key and pooling[key]]
    width *= 1 if isinstance(modes, str) else len(modes)
    for outputs, biased, activation in dense:
        config = {"in_features": width, "out_features": outputs, "bias": biased}
        config["activation_function"] = f"torch.nn.modules.{activation}"
        modules.append(("Dense", config, list(random_linear("linear", outputs, width, 1, biased))))
        width = outputs
    modules += [("Normalize", None, [])] * normalise
    listed = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (name, config, tensors) in enumerate(modules, 1):
        path = folder / f"{index}_{name}"
        listed.append(
            {
                "idx": index,
                "name": str(index),
                "path": path.name,
                "type": f"sentence_transformers.models.{name}",
            }
        )
        if config:
            path.mkdir(exist_ok=True)
            (path / "config.json").write_text(json.dumps(config))
        if tensors:
            write_shard(path / "model.safetensors", tensors, seed + index, "f32")
    (folder / "modules.json").write_text(json.dumps(listed))
    edit_json(folder / "sentence_bert_config.json", max_seq_length=LONGEST, do_lower_case=False)


def _encoder(family, scores, overrides):
    is_roberta = "roberta" in family
    config = {
        "model_type": family,
        "num_hidden_layers": 3,
        "hidden_size": 64,
        "intermediate_size": 160,
        "num_attention_heads": 4,
        "vocab_size": VOCAB,
        "max_position_embeddings": LONGEST + 2 * is_roberta,
        "type_vocab_size": 1 if is_roberta else 2,
        "pad_token_id": int(is_roberta),
        "layer_norm_eps": 1e-5 if is_roberta else 1e-12,
        "hidden_act": "gelu",
    }
    if family == "nomic":
        config |= NOMIC | overrides
        config |= {own: config[usual] for own, usual in NOMIC_KEYS.items()}
        return config, list(nomic_tensors(config))
    config["architectures"] = [STEMS[family] + ("ForSequenceClassification" if scores else "Model")]
    if scores:
        config |= {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}
    config |= overrides
    return config, list(bert_tensors(config, scores))


def _decoder(family, dtype, overrides):
    own = {"tie_word_embeddings": True, "pad_token_id": 0}
    if family == "gemma":
        family = "gemma3_text"
        own |= {"architectures": ["Gemma3TextModel"], "use_bidirectional_attention": True}
    config = text_config(family, dtype, own | overrides)
    return config, [
        each._replace(name=each.name.removeprefix("model.")) for each in text_tensors(family, config)
    ]


def _template(single, pair, ids):
    """Each is words with spaces between: A, B or a special token, and after a colon any type."""

    def pieces(words):
        named = (word.partition(":") for word in words.split())
        return [
            {"Sequence" if name in "AB" else "SpecialToken": {"id": name, "type_id": int(kind or 0)}}
            for name, _, kind in named
        ]

    specials = {name: {"id": name, "ids": [number], "tokens": [name]} for name, number in ids.items()}
    return {
        "type": "TemplateProcessing",
        "single": pieces(single),
        "pair": pieces(pair),
        "special_tokens": specials,
    }


def _filled(pieces):
    return [*pieces, *(f"[unused{each}]" for each in range(VOCAB - len(pieces)))]


def _write_word_pieces(folder):
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = _filled([*specials, *(start + each for start in ("", "##") for each in (*LETTERS, *PAIRS))])
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model |= {"max_input_chars_per_word": 100, "vocab": {piece: i for i, piece in enumerate(pieces)}}
    cleaning = dict.fromkeys(("clean_text", "handle_chinese_chars", "lowercase"), True)
    tokenizer = tokenizer_json(
        model,
        [added_token(*each) for each in enumerate(specials)],
        normalizer={"type": "BertNormalizer", "strip_accents": None, **cleaning},
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor=_template("[CLS] A [SEP]", "[CLS] A [SEP] B:1 [SEP]:1", {"[CLS]": 2, "[SEP]": 3}),
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
    )
    edit_json(folder / "tokenizer.json", **tokenizer)
    names = {f"{each.strip('[]').lower()}_token": each for each in specials}
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": True, "model_max_length": LONGEST}
    edit_json(folder / "tokenizer_config.json", **names, **settings)


def _write_unigrams(folder):
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    plain = _filled([*specials, "▁", *(start + each for start in ("", "▁") for each in (*LETTERS, *PAIRS))])
    pieces = [
        [each, -math.log(2 + i) * (i >= len(specials))] for i, each in enumerate([*plain[:-1], "<mask>"])
    ]
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    tokenizer = tokenizer_json(
        {"type": "Unigram", "unk_id": 3, "vocab": pieces, "byte_fallback": False},
        [added_token(*each) for each in (*enumerate(specials), (VOCAB - 1, "<mask>"))],
        pre_tokenizer={"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]},
        post_processor=_template("<s> A </s>", "<s> A </s> </s> B </s>", {"<s>": 0, "</s>": 2}),
        decoder=spaces,
    )
    edit_json(folder / "tokenizer.json", **tokenizer)
    names = {"bos": "<s>", "cls": "<s>", "eos": "</s>", "sep": "</s>"}
    names |= {each: f"<{each}>" for each in ("pad", "unk", "mask")}
    settings = {"tokenizer_class": "XLMRobertaTokenizer", "model_max_length": LONGEST}
    edit_json(folder / "tokenizer_config.json", **{f"{k}_token": v for k, v in names.items()}, **settings)


def _write_byte_tokenizer(folder, vocab, family):
    write_tokenizer(folder, vocab)
    single = "<|im_start|> A <|im_end|>" if family == "gemma" else "A <|endoftext|>"
    ids = {"<|im_start|>": 1, "<|im_end|>": 2} if family == "gemma" else {"<|endoftext|>": 0}
    edit_json(folder / "tokenizer.json", post_processor=_template(single, f"{single} B", ids))
    edit_json(folder / "tokenizer_config.json", pad_token="<|endoftext|>")


class DirectEmbedder:
    """A model straight on a back end, split before each layer in `cuts`. Options are `Runtime`'s."""

    def __init__(self, model, cuts=(), **runtime):
        checkpoint, runtime = open_checkpoint(model), Runtime(**runtime)
        self.spec = checkpoint.spec
        ranges = map(range, (0, *cuts), (*cuts, len(self.spec.layers)))
        self.stages = [load_layers(checkpoint, layers, runtime) for layers in ranges]
        self.pooler = load_pooler(checkpoint, runtime)

    def __call__(self, texts, second_texts=None, skipped=()):
        """The vectors of lists of tokens, in one step, and not normalised."""
        spans, pages = [], 0
        for text, second in zip(texts, second_texts or [0] * len(texts), strict=True):
            own = range(pages, pages := pages + -(-len(text) // PAGE_TOKENS) * self.spec.causal)
            wanted = self.spec.pooling.wanted(len(text), causal=self.spec.causal)
            spans.append(Span(0, len(text), own, wanted, second_text=second))
        for stage in self.stages:
            stage.reserve(pages)
        rows = forward(self.stages, spans, np.concatenate(texts))
        return self.pooler.pool(rows, [span.wanted for span in spans], skipped)


def embed_directly(model, texts, second_texts=None, **runtime):
    """Each text alone."""
    embedder, seconds = DirectEmbedder(model, **runtime), second_texts or [0] * len(texts)
    return np.concatenate([embedder([text], [second]) for text, second in zip(texts, seconds, strict=True)])
