"""Runs PyTorch's own OpInfo samples through the C++ importer. `python -m conformance --help` has more."""
