"""Inlining in a SavedModel folder, which is written anew."""
