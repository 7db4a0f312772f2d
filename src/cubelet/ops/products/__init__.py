"""Matrix products, convolution and attention, on one tiling."""
