"""Castiron compiles PyTorch models into engines that run without PyTorch."""
