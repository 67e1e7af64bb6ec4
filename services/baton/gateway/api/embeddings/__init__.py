"""Embeddings in OpenAI's shape, and rerank in that of Cohere, Jina and vLLM."""
