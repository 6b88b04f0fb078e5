"""Sparse Gaussian graphical models by the simple graph maker, batched in JAX."""
