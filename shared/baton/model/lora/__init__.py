"""PEFT LoRA adapters: their options, what their tensors change, and the merged weights."""
