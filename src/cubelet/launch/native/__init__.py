"""The fast path: for a hot variant, a Python builtin generated as LLVM IR.

It is made from one example of a call. It checks that a new call has the same Python types, facts,
guards and assumptions, fills the block and launches. On any mismatch it gives up before it has
changed anything, and the general path takes the call. So it never has to explain an error.
"""
