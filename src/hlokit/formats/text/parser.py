"""`parse`: from HLO text to a module."""

from __future__ import annotations

import warnings

from hlokit.errors import HloWarning
from hlokit.formats.text.legacy import Dialects
from hlokit.formats.text.pasted import clean
from hlokit.formats.text.scanner import Scanner
from hlokit.formats.text.shape_reader import read_shape
from hlokit.ir.collector import without_collector
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.source import Source


@without_collector
def parse(
    text: str, legacy: bool = False, lenient: bool = False, *, file: str | None = None
) -> Module:
    """Reads a module, a lone computation or a lone instruction. It does not verify.

    `legacy` also upgrades the old forms that would be mistakes today. `lenient` carries unknown
    opcodes and attributes through as text. `file` is the name that messages give.
    """
    cleaned, offsets = clean(text)
    grammar = Dialects(
        Scanner(cleaned, Source(file, text, offsets)), legacy=legacy, lenient=lenient
    )
    module = grammar.module()
    for message, position in grammar.warnings.items():
        warnings.warn(HloWarning(message, **module.source.locate(position)), stacklevel=3)
    return module


def parse_shape(text: str) -> Shape:
    """Reads a shape such as `f32[2,3]` or `(s32[], pred[<=4]{0})`."""
    scanner = Scanner(text)
    shape = read_shape(scanner)
    if not scanner.done:
        raise scanner.expected("the end of the shape")
    return shape
