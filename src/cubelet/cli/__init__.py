"""The `cubelet` command."""
