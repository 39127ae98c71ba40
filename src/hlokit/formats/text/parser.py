"""`parse`: from HLO text to a module."""

from __future__ import annotations

import gc
import warnings
from array import array

from hlokit.errors import HloWarning, ParseError
from hlokit.formats.text.legacy import Dialects
from hlokit.formats.text.pasted import HEADER, clean, is_mlir, unwrap
from hlokit.formats.text.scanner import Scanner
from hlokit.formats.text.shape_reader import read_shape
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.source import SourceText
from hlokit.ir.strings import to_bytes

_LEAST_TO_PAUSE = 1 << 19  # characters


def parse(
    text: str, legacy: bool = False, lenient: bool = False, *, file: str | None = None
) -> Module:
    """Reads a module, a lone computation or a lone instruction. It does not verify.

    `legacy` also upgrades the old forms that would be mistakes today. `lenient` reads the HLO that
    any text holds, with a warning of what it skipped, and carries unknown opcodes and attributes
    through. `file` is the name that messages give. StableHLO text is converted, which needs the
    `xla` extra.
    """
    if not isinstance(text, str):
        raise TypeError(
            f"parse takes text, not a {type(text).__name__}: there is from_proto for bytes, load "
            "for a path, and hlokit.jax.capture for a function"
        )
    return parse_span(text, range(len(text)), legacy, lenient, file)


def parse_span(whole: str, span: range, legacy: bool, lenient: bool, file: str | None) -> Module:
    """Reads the module in a part of a text. Its positions are those of the whole."""
    text = whole[span.start : span.stop]
    if is_mlir(text):
        from hlokit.formats.stablehlo import from_stablehlo

        return from_stablehlo(to_bytes("\n" * whole.count("\n", 0, span.start) + text), file)
    text, offsets = unwrap(text)
    if span.start:
        shifted = array("q", map(span.start.__add__, offsets))
        offsets = shifted or range(span.start, span.stop + 1)
    source = SourceText(file, whole, offsets)
    # The garbage collector would search a growing module again and again, for nothing.
    if is_paused := len(text) >= _LEAST_TO_PAUSE and gc.isenabled():
        gc.disable()
    try:
        module, remarks = _read(text, source, legacy=legacy, lenient=lenient)
    finally:
        if is_paused:
            gc.enable()
    for message, position in remarks.items():
        warnings.warn(HloWarning(message, **module.source.locate(position)), stacklevel=4)
    return module


def _read(
    text: str, source: SourceText, *, legacy: bool, lenient: bool
) -> tuple[Module, dict[str, int | None]]:
    cleaned, refusal = clean(text), None
    grammar = Dialects(Scanner(cleaned, source), legacy=legacy, lenient=lenient)
    try:
        module = grammar.module()
    except ParseError as error:
        refusal = error.with_traceback(None)
    else:
        # Cleaning picks one block, and with no header the others may belong to it.
        is_all = not lenient or HEADER.search(cleaned)
        if is_all or _count(text) == _count(cleaned[: grammar.scanner.at]):
            return module, grammar.warnings
    from hlokit.formats.text.excerpts import read_report, recover

    if not HEADER.search(text) and (read := read_report(text, source, legacy, lenient)):
        return read
    return recover(text, cleaned, source, refusal, legacy=legacy, lenient=lenient)


def _count(text: str) -> int:
    from hlokit.formats.text.landmarks import landmarks

    return sum(each.kind == "instruction" for each in landmarks(text))


def parse_shape(text: str) -> Shape:
    """Reads a shape such as `f32[2,3]` or `(s32[], pred[<=4]{0})`."""
    scanner = Scanner(text)
    shape = read_shape(scanner)
    if not scanner.done:
        raise scanner.expected("the end of the shape")
    return shape
