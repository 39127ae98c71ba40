"""`parse`: from HLO text to a module."""

from __future__ import annotations

from hlokit.formats.text.grammar import Grammar
from hlokit.formats.text.scanner import Scanner
from hlokit.formats.text.shape_reader import read_shape
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.source import Source


def parse(
    text: str, legacy: bool = False, lenient: bool = False, *, file: str | None = None
) -> Module:
    """Reads a module, a lone computation or a lone instruction. It does not verify."""
    return Grammar(Scanner(text, Source(file, text)), lenient=lenient).module()


def parse_shape(text: str) -> Shape:
    """Reads a shape such as `f32[2,3]` or `(s32[], pred[<=4]{0})`."""
    scanner = Scanner(text)
    shape = read_shape(scanner)
    if not scanner.done:
        raise scanner.expected("the end of the shape")
    return shape
