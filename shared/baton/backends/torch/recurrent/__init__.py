"""The recurrent blocks in plain PyTorch."""
