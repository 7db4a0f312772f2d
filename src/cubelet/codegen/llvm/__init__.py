"""LLVM IR as text: what the CPU and PTX generators share, and each of them."""
