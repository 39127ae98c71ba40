"""A writer for each kind of attribute. Those that name computations are the printer's own."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Callable, Iterable
from typing import Any

from hlokit.errors import ParseError
from hlokit.formats.text.literal_printer import format_with_layout
from hlokit.formats.text.scanner import Scanner
from hlokit.formats.text.shape_printer import braced, format_program_shape, format_shape, spaced
from hlokit.formats.text.sharding_printer import format_replica_groups, format_sharding
from hlokit.ir import attributes as values
from hlokit.ir.op import Kind
from hlokit.ir.strings import quote

_SURROGATE = re.compile("[\udc80-\udcff]")


def format_float(value: float, *, single: bool = False) -> str:
    """Six digits like XLA, or as many as it takes to read the same value back."""
    for digits in (6, 9 if single else 15):
        text = f"{value:.{digits}g}"
        if len(set(array("f" if single else "d", (float(text), value)))) == 1 or math.isnan(value):
            return text
    return repr(value)


def _boolean(value: bool) -> str:
    return "true" if value else "false"


def _string_or_json(text: str) -> str:
    if text.startswith("{") and text.endswith("}") and not _SURROGATE.search(text):
        try:
            if Scanner(text).bracketed() == text:
                return text
        except ParseError:
            pass
    return quote(text)


def _window(window: tuple[values.WindowDimension, ...]) -> str:
    columns = {
        "size": ([str(each.size) for each in window], ""),
        "stride": ([str(each.stride) for each in window], "1"),
        "pad": ([f"{each.padding_low}_{each.padding_high}" for each in window], "0_0"),
        "lhs_dilate": ([str(each.base_dilation) for each in window], "1"),
        "rhs_dilate": ([str(each.window_dilation) for each in window], "1"),
        "rhs_reversal": ([str(int(each.reversal)) for each in window], "0"),
    }
    fields = (
        f"{name}={'x'.join(items)}"
        for name, (items, plain) in columns.items()
        if {*items} - {plain}
    )
    return f"{{{' '.join(fields)}}}"


def _padding(padding: tuple[values.PaddingDimension, ...]) -> str:
    width = 3 if any(each.interior for each in padding) else 2
    return "x".join("_".join(map(str, each[:width])) for each in padding)


def _slice(ranges: tuple[values.SliceDimension, ...]) -> str:
    width = 2 if all(each.stride == 1 for each in ranges) else 3
    return spaced(f"[{':'.join(map(str, each[:width]))}]" for each in ranges)


def _dim_labels(numbers: values.ConvolutionDimensions) -> str:
    def labels(letters: str, first: int, second: int, spatial: tuple[int, ...]) -> str:
        at = {first: letters[0], second: letters[1]} | {d: str(n) for n, d in enumerate(spatial)}
        # The cap is for a damaged proto, whose numbers may be anything.
        return "".join(at.get(each, "?") for each in range(min(max(at) + 1, 1024)))

    return (
        f"{labels('bf', *numbers[:3])}_{labels('io', *numbers[3:6])}->{labels('bf', *numbers[6:])}"
    )


def _sparsity(sparsity: values.Sparsity) -> str:
    sides = (
        "{}={{sparsity={}x{} dimension={} stride={}".format(name, *side)
        + ("}" if side.idx is None else f" idx={side.idx}}}")
        for name, side in zip(sparsity._fields, sparsity)
        if side
    )
    return f"{{{' '.join(sides)}}}"


def _tensor_scaling(scaling: values.TensorScaling) -> str:
    def spell(name: str, value: Any) -> str:
        if name == "scale_subdimensions":
            return braced(map(braced, value))
        return str(value) if isinstance(value, int) else "x".join(map(str, value))

    fields = scaling._asdict().items()
    return " ".join(f"{name}={spell(name, x)}" for name, x in fields if x not in (None, ()))


def _block_scaling(scaling: values.BlockScaling) -> str:
    sides = (f"{name}={{{_tensor_scaling(x)}}}" for name, x in scaling._asdict().items() if x)
    return f"{{{' '.join(sides)}}}"


def format_aliases(aliases: Iterable[values.Alias], *, with_kind: bool = False) -> str:
    kinds = (", may-alias" if with_kind else "", ", must-alias")
    return spaced(
        f"{braced(output)}: ({number}, {braced(index)}{kinds[must]})"
        for output, number, index, must in aliases
    )


def _domain(domain: values.Domain) -> str:
    entry, exit = (format_sharding(each) if each else "{}" for each in domain[1:])
    return f"{{kind={quote(domain.kind)}, entry={entry}, exit={exit}}}"


def _result_accuracy(accuracy: values.ResultAccuracy) -> str:
    if accuracy.mode is not None:
        return f"{{mode={accuracy.mode}}}"
    atol, rtol = format_float(accuracy.atol), format_float(accuracy.rtol)
    return f"{{tolerance={{atol={atol},rtol={rtol},ulps={accuracy.ulps}}}}}"


def _statistics(statistics: values.Statistics) -> str:
    pairs = (f"{name}={format_float(value)}" for name, value in statistics.values)
    return braced([f"visualizing_index={statistics.visualizing_index}", *pairs])


def _origin(origin: values.Origin) -> str:
    if origin.is_synthetic_call:
        return "{[synthetic_call]}"
    hierarchy = f",[{quote(origin.call_hierarchy)}]" if origin.call_hierarchy else ""
    return f"{{{_origin_tree(list(origin.leaves), 0)}{hierarchy}}}"


def _origin_tree(leaves: list[Any], depth: int) -> str:
    if leaves and len(leaves[0][0]) <= depth:
        if (array := leaves[0][1]) is None:
            return "{}"
        index = f" {braced(array.shape_index)}" if array.shape_index else ""
        return f"{{{quote(array.instruction_name)}{index}}}"
    children: dict[int, list[Any]] = {}
    for leaf in leaves:
        if len(leaf[0]) > depth:
            children.setdefault(leaf[0][depth], []).append(leaf)
    # A gap is an empty tuple, which has no leaves. The cap is for a damaged proto.
    count = min(max(children, default=-1) + 1, len(children) + (1 << 16))
    return f"({', '.join([_origin_tree(children.get(at, []), depth + 1) for at in range(count)])})"


WRITERS: dict[Kind, Callable[[Any], str]] = {
    Kind.BOOL: _boolean,
    Kind.BOOLS: lambda flags: braced(map(_boolean, flags)),
    Kind.INT: str,
    Kind.INTS: braced,
    Kind.INT_LISTS: lambda lists: braced(map(braced, lists)),
    Kind.FLOAT: lambda value: format_float(value, single=True),
    Kind.STRING: quote,
    Kind.CHOICE: str,
    Kind.CHOICES: braced,
    Kind.SHAPE: format_shape,
    Kind.SHAPES: lambda shapes: spaced(map(format_shape, shapes)),
    Kind.PROGRAM_SHAPE: lambda shape: f"{{{format_program_shape(shape)}}}",
    Kind.LITERAL: format_with_layout,
    Kind.WINDOW: _window,
    Kind.PADDING: _padding,
    Kind.SLICE: _slice,
    Kind.DIM_LABELS: _dim_labels,
    Kind.SPARSITY: _sparsity,
    Kind.BLOCK_SCALING: _block_scaling,
    Kind.REPLICA_GROUPS: format_replica_groups,
    Kind.ALIASES: format_aliases,
    Kind.BUFFER_DONORS: lambda donors: spaced(f"({n}, {braced(index)})" for n, index in donors),
    Kind.SHARDING: format_sharding,
    Kind.DOMAIN: _domain,
    Kind.RESULT_ACCURACY: _result_accuracy,
    Kind.STATISTICS: _statistics,
    Kind.ORIGIN: _origin,
    Kind.STRING_MAP: lambda pairs: braced(f"{k}={_string_or_json(v)}" for k, v in pairs),
    Kind.BACKEND_CONFIG: _string_or_json,
    Kind.TEXT: str,
}
