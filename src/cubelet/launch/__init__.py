"""Launching kernels: binding arguments, choosing a variant, and the native fast path."""

from cubelet.launch import copies
from cubelet.runtime import hooks

hooks.copy = copies.copy
hooks.assign = copies.assign
