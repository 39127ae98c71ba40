"""Inlining in MLIR text, which is edited in place."""
