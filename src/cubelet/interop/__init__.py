"""Glue between Cubelet and other systems."""
