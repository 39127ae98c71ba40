"""Inlines the vocabulary files of a TensorFlow model, so that it can be shipped without them."""

from hlokit.tables.mlir.passes import TEST_PASSES, run_test_pass
from hlokit.tables.mlir.rewrite import inline_mlir
from hlokit.tables.saved_model.folder import inline_saved_model

__all__ = ["TEST_PASSES", "inline_mlir", "inline_saved_model", "run_test_pass"]
