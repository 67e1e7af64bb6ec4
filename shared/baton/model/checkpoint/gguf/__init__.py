"""A model in a GGUF file, or in a split set of them."""
