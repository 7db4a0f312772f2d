"""Cubelet: compute kernels written once in Python, for every device."""
