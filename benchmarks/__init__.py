"""Times Castiron against the ways that PyTorch itself can run a model."""
