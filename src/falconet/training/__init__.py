"""Training, in PyTorch: a graph becomes a module, learns, and becomes a graph again."""
