"""Real XLA, through jaxlib: a backend, and a way to put a pass inside JAX."""
