"""The models that the hub's cache, Ollama and LM Studio hold on this machine. Nothing here writes to them."""
