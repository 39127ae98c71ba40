"""Printing literals, as XLA's Literal::ToString does."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from itertools import cycle

from hlokit.errors import HloError
from hlokit.formats.text.elements import decode
from hlokit.formats.text.shape_printer import commas, format_shape
from hlokit.ir.element_type import ElementType
from hlokit.ir.literal import Literal
from hlokit.ir.value import TOKEN, Value, leaves

ELIDED = "{...}"
LARGE = 1000  # elements, above which a value is abbreviated
_FEW = 16  # elements of an array that is shown whole even then
_EDGE = 3  # items shown at each end of an abbreviated dimension
_MOST_EMPTY_ROWS = 1 << 24
_LEAST_IN_BULK = 1 << 12  # elements
_WORTH_IMPORTING_NUMPY = 1 << 16


def format_literal(literal: Literal, *, limit: int | None = None) -> str:
    """With its shape, over several lines. Arrays of more than `limit` elements are abbreviated."""
    return _format(literal, "\n", False, limit)


def format_value(value: Value, *, full: bool = False) -> str:
    """As a command shows it: abbreviated if it is large, unless `full`."""
    is_small = sum(each.size for each in leaves(value) if each is not TOKEN) <= LARGE
    return format_literal(Literal.from_value(value), limit=None if full or is_small else _FEW)


def format_constant(literal: Literal) -> str:
    """On one line and with no shape, as it stands in `constant(...)`."""
    return _format(literal, " ", None, None)


def format_with_layout(literal: Literal) -> str:
    """On one line, as it stands in a custom call's `literal=`."""
    return _format(literal, " ", True, None)


def _format(literal: Literal, gap: str, layout: bool | None, limit: int | None) -> str:
    """`layout` says whether shapes have theirs, and is None for no shapes."""
    shape = literal.shape
    if shape.is_tuple:
        parts = f",{gap}".join(_format(each, gap, layout, limit) for each in literal.elements)
        return f"({gap}{parts}{gap})"
    if not shape.is_array:
        return "token"
    sizes = literal.dynamic_sizes or shape.dimensions
    head = f"({commas(sizes)})" if shape.dynamic and literal.data is not None else ""
    if layout is not None:
        head = f"{format_shape(shape, layout=layout)}{head} "
    elif sizes == shape.dimensions:
        head = ""
    if literal.data is None:
        return head + ELIDED
    return head + _array(literal.data, shape.element_type, sizes, gap, limit)


def _array(
    data: bytes, element_type: ElementType, sizes: tuple[int, ...], gap: str, limit: int | None
) -> str:
    if not sizes:
        [text] = decode(data, element_type)
        return {"0": "false", "1": "true"}[text] if element_type is ElementType.PRED else text
    shown: list[Sequence[int]] = [range(size) for size in sizes]
    rows = math.prod(sizes[: sizes.index(0)] if 0 in sizes else sizes)
    if limit is not None and rows > limit:
        shown = [
            [*at[:_EDGE], *at[-_EDGE:]] if len(at) > 2 * _EDGE else at for at in map(range, sizes)
        ]
        data = _gather(data, element_type.itemsize, sizes, shown)
    elif not data and rows > _MOST_EMPTY_ROWS:
        raise HloError(f"an empty array with {rows} rows is too long to print")
    elif data and rows >= (_LEAST_IN_BULK if "numpy" in sys.modules else _WORTH_IMPORTING_NUMPY):
        from hlokit.formats.text.bulk_printer import MOST_DIMENSIONS

        if len(sizes) <= MOST_DIMENSIONS:
            return _in_bulk(data, element_type, sizes, gap)
    items = decode(data, element_type)
    counts = [1]
    for indices in shown:
        counts.append(counts[-1] * len(indices))
    for depth in reversed(range(len(sizes))):
        step = len(shown[depth])
        groups = [items[at * step : (at + 1) * step] for at in range(counts[depth])]
        if step < sizes[depth]:
            for group in groups:
                group.insert(_EDGE, "...")
        items = _enclose(groups, sizes, depth, shown[depth - 1], gap)
    return items[0]


def _braces(sizes: tuple[int, ...], depth: int, gap: str) -> tuple[str, str, str]:
    """What opens dimension `depth`, parts its items and closes it. A `%d` is the index above."""
    if depth == len(sizes) - 1:
        indent = "  " if depth and gap == "\n" else ""
        pad = " " if depth and sizes[depth] > 1 else ""
        return f"{indent}{{{pad}", ", ", f"{pad}}}"
    if len(sizes) <= 3 or not depth:
        return f"{{{gap}", f",{gap}", f"{gap}}}"
    return f"{{ /*i{depth - 1}=%d*/{gap if sizes[depth] else ''}", f",{gap}", f"{gap}}}"


def _enclose(
    groups: list[list[str]], sizes: tuple[int, ...], depth: int, outer: Sequence[int], gap: str
) -> list[str]:
    """Each group in the braces of dimension `depth`. `outer` are the indices one level up."""
    opening, comma, closing = _braces(sizes, depth, gap)
    openings = cycle([opening % at for at in outer] if "%" in opening and groups else [opening])
    return [f"{head}{comma.join(group)}{closing}" for head, group in zip(openings, groups)]


def _in_bulk(data: bytes, element_type: ElementType, sizes: tuple[int, ...], gap: str) -> str:
    from hlokit.formats.text.bulk_printer import joined

    opening, closing, joints = "", "", []
    for depth in reversed(range(len(sizes))):
        opens, comma, closes = _braces(sizes, depth, gap)
        joints.append(closing + comma + opening)
        opening, closing = opens + opening, closing + closes
    return "".join(
        (opening.replace("%d", "0"), *joined(data, element_type, sizes, joints), closing)
    )


def _gather(data: bytes, width: int, sizes: tuple[int, ...], shown: list[Sequence[int]]) -> bytes:
    offsets = [0]
    for size, indices in zip(sizes, shown):
        offsets = [offset * size + index for offset in offsets for index in indices]
    return b"".join(data[at * width : (at + 1) * width] for at in offsets)
