"""Files that Ollama wrote, seen as those that llama.cpp would have written for the same model."""
