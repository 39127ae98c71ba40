"""Custom calls: the registry of targets, and a file for each family of built-in ones."""
