"""Analyses and rewrites of the IR. A rewrite is a function from a kernel to a new kernel."""
