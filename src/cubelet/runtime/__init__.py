"""Devices, tensors and memory. Each driver has a folder, imported on first use."""
