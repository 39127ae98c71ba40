"""A rule for each op that JAX writes for the TensorCore. Importing this registers them all."""

from hlokit.custom_calls.mosaic.dialects import (  # noqa: F401
    arithmetic,
    control,
    copies,
    memory,
    products,
    vectors,
)
