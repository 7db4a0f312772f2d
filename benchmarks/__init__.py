"""Cubelet beside its peers. Run `python -m benchmarks [NAME...]`."""
