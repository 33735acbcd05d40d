"""Smaller and faster models: channel pruning, weight sharing, and the training that mends them."""
