"""The text side of a GGUF model, made from its metadata: tokenizer, templates and sampling defaults."""
