"""Truncated SVD of the fully connected layers, and the choice of ranks."""
