"""What the metadata and the tensors of each GGUF architecture mean, in the terms of the families."""
