"""Scans, and the ops that count, select and sort."""
