"""Training on `clothing`: the defaults against a plain PyTorch loop, and distillation."""
