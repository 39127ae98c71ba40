"""Reading and writing: text, protos and array files."""
