"""llama.cpp's own tokenizer, through its C interface."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_int32, c_void_p
from pathlib import Path

from baton.protocol.errors import SetupError

_LOGGER = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
_SILENT = _LOGGER(lambda *_: None)


class _ModelParams(ctypes.Structure):
    """`llama_model_params` of the release that `Peer` builds."""

    _fields_ = (
        ("devices_and_overrides", c_void_p * 2),
        ("placement", c_int32 * 5),
        ("split_and_callbacks", c_void_p * 4),
        ("vocab_only", c_bool),
        ("other_flags", c_bool * 5),
    )


_SIGNATURES = {
    "llama_log_set": (None, _LOGGER, c_void_p),
    "llama_model_default_params": (_ModelParams,),
    "llama_model_load_from_file": (c_void_p, c_char_p, _ModelParams),
    "llama_model_get_vocab": (c_void_p, c_void_p),
    "llama_model_free": (None, c_void_p),
    "llama_vocab_n_tokens": (c_int32, c_void_p),
    "llama_vocab_is_eog": (c_bool, c_void_p, c_int32),
    "llama_tokenize": (c_int32, c_void_p, c_char_p, c_int32, POINTER(c_int32), c_int32, c_bool, c_bool),
    "llama_token_to_piece": (c_int32, c_void_p, c_int32, c_char_p, c_int32, c_int32, c_bool),
}


class LlamaTokenizer:
    def __init__(self, library: Path, file: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self._library, name)
            function.restype, function.argtypes = result, arguments
        self._library.llama_log_set(_SILENT, None)
        params = self._library.llama_model_default_params()
        params.vocab_only = True
        self._model = self._library.llama_model_load_from_file(bytes(file), params)
        if not self._model:
            raise SetupError(f"llama.cpp cannot load {file}.")
        self._vocab = self._library.llama_model_get_vocab(self._model)
        self.size: int = self._library.llama_vocab_n_tokens(self._vocab)
        self._piece = ctypes.create_string_buffer(4096)

    def close(self) -> None:
        self._library.llama_model_free(self._model)

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        data = text.encode()
        ids = (c_int32 * (3 * len(data) + 8))()
        count = self._library.llama_tokenize(
            self._vocab, data, len(data), ids, len(ids), add_special_tokens, True
        )
        return list(ids[:count])

    def spell(self, token: int) -> bytes:
        count = self._library.llama_token_to_piece(self._vocab, token, self._piece, len(self._piece), 0, True)
        return ctypes.string_at(self._piece, count)

    def ends(self) -> list[int]:
        return [token for token in range(self.size) if self._library.llama_vocab_is_eog(self._vocab, token)]
