"""`cb.autotune`: tries each candidate on copies of the arguments, and remembers the fastest."""
