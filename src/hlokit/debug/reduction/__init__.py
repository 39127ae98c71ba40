"""Shrinking a module while it stays interesting."""
