"""Python to IR, by evaluating the syntax tree of a kernel."""
