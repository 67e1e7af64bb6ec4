"""Runs llama.cpp's converter many times in one process: `convert_all.py LLAMA_CPP_FOLDER [--tokenizers]`.

Each line of the input is a JSON list of its arguments. It knows only the tokenizers of published models, so
this has it write none, or with --tokenizers take any other for GPT-2's. The rest is converted as usual.
"""

import json
import sys
import traceback
from importlib import import_module
from typing import Any

if __name__ == "__main__":
    sys.path[0] = sys.argv[1]
    converter = import_module("convert_hf_to_gguf")
    text_model = import_module("conversion.base").TextModel
    with_vocabulary, known = text_model.prepare_metadata, text_model.get_vocab_base_pre

    def without_vocabulary(model: Any, vocab_only: bool) -> None:
        model.set_vocab = lambda: None
        with_vocabulary(model, vocab_only)

    def known_or_gpt2(model: Any, tokenizer: Any) -> Any:
        try:
            return known(model, tokenizer)
        except NotImplementedError:
            return "gpt-2"

    if "--tokenizers" in sys.argv:
        text_model.get_vocab_base_pre = known_or_gpt2
    else:
        text_model.prepare_metadata = without_vocabulary
    for line in sys.stdin:
        sys.argv[1:] = json.loads(line)
        import_module("conversion.gemma").EmbeddingGemma.module_paths = []  # which each run adds to
        try:
            converter.main()
        except (Exception, SystemExit):  # the missing file tells the caller
            print(f"{line.strip()} failed: {traceback.format_exc()}", file=sys.stderr)
