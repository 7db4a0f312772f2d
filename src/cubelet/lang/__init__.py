"""What a kernel can call, and the expansions of the ops that a device lacks."""
