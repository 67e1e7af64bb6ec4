"""The GGUF format: its header, and what its keys and tensor names mean."""
