"""`to_text`: from a module to HLO text."""

from hlokit.formats.text.shape_printer import describe_shape, format_shape

__all__ = ["describe_shape", "format_shape"]
