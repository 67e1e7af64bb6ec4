"""What models that embed or score add, in plain PyTorch."""
