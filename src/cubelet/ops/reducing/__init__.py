"""Reductions, softmax and the norms."""
