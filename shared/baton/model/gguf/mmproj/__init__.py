"""A GGUF model's image tower: which file has it, what its keys describe, and where its tensors lie."""
