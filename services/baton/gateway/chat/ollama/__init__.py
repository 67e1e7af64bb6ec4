"""What a model from Ollama's store brings beside its weights: defaults, and a template in Go's language."""
