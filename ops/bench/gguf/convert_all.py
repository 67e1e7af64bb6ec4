"""Runs llama.cpp's converter many times in one process: `convert_all.py LLAMA_CPP_FOLDER`.

Each line of the input is a JSON list of its arguments. It knows only the tokenizers of published models, so
this has it write none. The weights and the other metadata are converted as usual.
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
    with_vocabulary = text_model.prepare_metadata

    def without_vocabulary(model: Any, vocab_only: bool) -> None:
        model.set_vocab = lambda: None
        with_vocabulary(model, vocab_only)

    text_model.prepare_metadata = without_vocabulary
    for line in sys.stdin:
        sys.argv[1:] = json.loads(line)
        try:
            converter.main()
        except (Exception, SystemExit):  # the missing file tells the caller
            print(f"{line.strip()} failed: {traceback.format_exc()}", file=sys.stderr)
