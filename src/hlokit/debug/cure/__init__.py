"""Finding the least to turn off in XLA that makes its answer right."""
