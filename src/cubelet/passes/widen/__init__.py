"""Widening: units become the lanes of vectors.

`shapes` finds which values are uniform, affine in the lane, or varying, and `widener` rewrites a
unit's program for several lanes. `sweep` wraps that in the loops that a CPU thread runs.
"""
