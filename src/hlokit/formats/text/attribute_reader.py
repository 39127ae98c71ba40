"""A reader for each kind of attribute. Those that name computations are the parser's own."""

from __future__ import annotations

import re
import struct
from typing import Any

from hlokit.formats.text.literal_reader import ELEMENT, encode_tokens, read_shaped_literal
from hlokit.formats.text.metadata_reader import Reader, read_record
from hlokit.formats.text.scanner import Scanner
from hlokit.formats.text.shape_reader import read_program_shape, read_shape
from hlokit.formats.text.sharding_reader import read_replica_groups, read_sharding
from hlokit.ir import attributes as values
from hlokit.ir.element_type import ElementType
from hlokit.ir.op import Attribute, Kind
from hlokit.ir.shape import ShapeIndex
from hlokit.ir.strings import STRING

_SIZES = re.compile(r"-?[0-9]++(?:x-?[0-9]++)*+")
_PADDING = re.compile(r"{0}(?:x{0})*+".format(r"-?[0-9]++_-?[0-9]++(?:_-?[0-9]++)?"))
_DIM_LABELS = re.compile(r"([\w?]+?)_([\w?]+)->([\w?]+)")
_UNBRACKETED = re.compile(rf"""(?:{STRING}|[^][(){{}}\s,"])++""")
_MESH_AXES = re.compile(r" \{(?='|\})")


def read_attribute(scanner: Scanner, attribute: Attribute) -> Any:
    if attribute.kind is Kind.CHOICE:
        return scanner.choice(attribute.choices, f"a value of {attribute.name}")
    if attribute.kind is Kind.CHOICES:
        what = f"a value of {attribute.name}"
        return scanner.listed(lambda _: scanner.choice(attribute.choices, what))
    return _READERS[attribute.kind](scanner)


def read_verbatim(scanner: Scanner) -> str:
    """A value of any kind, as it is written: all up to a space or comma outside brackets."""
    start = end = scanner.at
    while scanner.at == end or _MESH_AXES.match(scanner.text, end):
        at = scanner.at
        if scanner.sees(("{", "(", "[")):
            end = at + len(scanner.bracketed())
        elif match := scanner.maybe(_UNBRACKETED):
            end = match.end()
        else:
            break
    if start == end:
        raise scanner.expected("a value")
    return scanner.text[start:end]


def read_string_map(scanner: Scanner, read: Reader | None = None) -> tuple[tuple[str, str], ...]:
    pairs = scanner.listed(lambda _: (scanner.key(), (read or read_string_or_json)(scanner)))
    return tuple(sorted(dict(pairs).items()))


def read_string_or_json(scanner: Scanner) -> str:
    return scanner.bracketed() if scanner.sees("{") else scanner.string()


def _number(scanner: Scanner, element_type: ElementType = ElementType.F64) -> float:
    data = encode_tokens(scanner, [scanner.take(ELEMENT, "a number")], element_type)
    value: float = struct.unpack("d" if element_type is ElementType.F64 else "f", data)[0]
    return value


def _booleans(scanner: Scanner) -> tuple[bool, ...]:
    return scanner.listed(Scanner.boolean) if scanner.sees("{") else (scanner.boolean(),)


def _sizes(scanner: Scanner) -> list[int]:
    match = scanner.take(_SIZES, "sizes, as 3x3")
    return [scanner.int64(digits, match.start()) for digits in match[0].split("x")]


def _pads(scanner: Scanner) -> list[list[int]]:
    match = scanner.take(_PADDING, "padding, as low_high for each dimension with x between")
    dimensions = (dimension.split("_") for dimension in match[0].split("x"))
    return [[scanner.int64(digits, match.start()) for digits in each] for each in dimensions]


def _padding(scanner: Scanner) -> tuple[values.PaddingDimension, ...]:
    starts_line = scanner.text[scanner.at - 1].isspace() and not scanner.peek(_PADDING)
    if starts_line or scanner.done or scanner.sees(","):
        return ()  # of a scalar, XLA prints nothing
    return tuple(values.PaddingDimension(*each) for each in _pads(scanner))


_WINDOW: dict[str, Reader] = {
    **dict.fromkeys(("size", "stride"), _sizes),
    "pad": _pads,
    **dict.fromkeys(("lhs_dilate", "rhs_dilate", "rhs_reversal"), _sizes),
}


def _window(scanner: Scanner) -> tuple[values.WindowDimension, ...]:
    start = scanner.at
    fields = read_record(scanner, _WINDOW, "a window")
    rank = len(fields.get("size", ()))
    for name, items in fields.items():
        if len(items) != rank:
            raise scanner.error(f"{name} has {len(items)} dimensions, but size has {rank}", start)
    if any(len(pad) != 2 for pad in fields.get("pad", ())):
        raise scanner.error("a window's pad is low_high, with no interior padding", start)
    columns = (fields.get(name, [d] * rank) for name, d in zip(_WINDOW, (1, 1, (0, 0), 1, 1, 0)))
    return tuple(
        values.WindowDimension(size, stride, low, high, base, window, reversal == 1)
        for size, stride, (low, high), base, window, reversal in zip(*columns)
    )


def _slice_dimension(scanner: Scanner) -> values.SliceDimension:
    scanner.expect("[")
    start = scanner.integer()
    scanner.expect(":")
    limit = scanner.integer()
    stride = scanner.integer() if scanner.eat(":") else 1
    scanner.expect("]")
    return values.SliceDimension(start, limit, stride)


def _dim_labels(scanner: Scanner) -> values.ConvolutionDimensions:
    match = scanner.take(_DIM_LABELS, "dimension labels, as b01f_01io->b01f")
    digits = "0123456789"[: max(0, len(match[1].replace("?", "")) - 2)]
    fields: list[Any] = []
    for group, letters in enumerate(("bf", "io", "bf"), 1):
        labels = match[group]
        if sorted(labels.replace("?", "")) != sorted(letters + digits):
            wanted = ", ".join(letters + digits)
            raise scanner.error(f"these labels must have each of {wanted} once", match.start(group))
        fields += [*map(labels.index, letters), tuple(map(labels.index, digits))]
    return values.ConvolutionDimensions(*fields)


def _tensor_sparsity(scanner: Scanner) -> values.TensorSparsity:
    start = scanner.at
    readers: dict[str, Reader] = dict.fromkeys(("dimension", "stride", "idx"), Scanner.integer)
    fields = read_record(scanner, {"sparsity": _sizes, **readers}, "a sparsity")
    if len(ratio := fields.get("sparsity", (0, 0))) != 2:
        raise scanner.error("sparsity is two numbers, as 2x4", start)
    place = fields.get("dimension", 0), fields.get("stride", 0), fields.get("idx")
    return values.TensorSparsity(ratio[0], ratio[1], *place)


def _sparsity(scanner: Scanner) -> values.Sparsity:
    readers = dict.fromkeys(values.Sparsity._fields, _tensor_sparsity)
    return values.Sparsity(**read_record(scanner, readers, "a sparsity config"))


def _tensor_scaling(scanner: Scanner) -> values.TensorScaling:
    readers: dict[str, Reader] = dict.fromkeys(("scale_idx", "zero_idx"), Scanner.integer)
    readers |= dict.fromkeys(("strides", "steps", "block_sizes"), lambda _: tuple(_sizes(scanner)))
    readers["scale_subdimensions"] = lambda _: scanner.listed(Scanner.integers)
    fields = read_record(scanner, readers, "a scaling")
    return values.TensorScaling(fields.pop("scale_idx", 0), **fields)


def _block_scaling(scanner: Scanner) -> values.BlockScaling:
    readers = dict.fromkeys(values.BlockScaling._fields, _tensor_scaling)
    return values.BlockScaling(**read_record(scanner, readers, "a block scaling config"))


def _buffer(scanner: Scanner) -> tuple[int, ShapeIndex]:
    scanner.expect("(")
    number = scanner.integer()
    scanner.expect(",")
    return number, scanner.integers()


def _alias(scanner: Scanner) -> values.Alias:
    output = scanner.integers()
    scanner.expect(":")
    number, index = _buffer(scanner)
    kind = scanner.eat(",") and scanner.choice(("may-alias", "must-alias"), "a kind of alias")
    scanner.expect(")")
    return values.Alias(output, number, index, kind == "must-alias")


def _donor(scanner: Scanner) -> values.BufferDonor:
    donor = values.BufferDonor(*_buffer(scanner))
    scanner.expect(")")
    return donor


def _domain(scanner: Scanner) -> values.Domain:
    readers: dict[str, Reader] = dict.fromkeys(("entry", "exit"), _optional_sharding)
    readers["kind"] = Scanner.string
    return values.Domain(**read_record(scanner, readers, "a domain", readers))


def _optional_sharding(scanner: Scanner) -> Any:
    return None if scanner.eat("{}") else read_sharding(scanner)


def _tolerance(scanner: Scanner) -> values.ResultAccuracy:
    readers: dict[str, Reader] = {"atol": _number, "rtol": _number, "ulps": Scanner.integer}
    return values.ResultAccuracy(**read_record(scanner, readers, "a tolerance"))


def _mode(scanner: Scanner) -> values.ResultAccuracy:
    return values.ResultAccuracy(scanner.choice(("default", "highest"), "a mode of accuracy"))


def _result_accuracy(scanner: Scanner) -> values.ResultAccuracy:
    start = scanner.at
    fields = read_record(scanner, {"mode": _mode, "tolerance": _tolerance}, "a result accuracy")
    if len(fields) != 1:
        raise scanner.error("a result accuracy has either mode= or tolerance=", start)
    accuracy: values.ResultAccuracy = fields.popitem()[1]
    return accuracy


def _statistics(scanner: Scanner) -> values.Statistics | None:
    scanner.expect("{")
    if scanner.eat("}"):
        return None
    scanner.key()
    index = scanner.integer()
    pairs = []
    while scanner.eat(","):
        pairs.append((scanner.key(), _number(scanner)))
    scanner.expect("}")
    return values.Statistics(index, tuple(pairs))


def _origin(scanner: Scanner) -> values.Origin:
    scanner.expect("{")
    if scanner.eat("[synthetic_call]"):
        scanner.expect("}")
        return values.Origin(is_synthetic_call=True)
    leaves: list[tuple[ShapeIndex, values.OriginalArray | None]] = []
    index: list[int] = []
    while index or not scanner.sees(("}", ",")):
        if scanner.eat("("):
            scanner.descend("origins")
            index.append(0)
        elif index and scanner.eat(")"):
            scanner.depth -= 1
            index.pop()
        elif index and scanner.eat(","):
            index[-1] += 1
        elif leaves and leaves[-1][0] >= tuple(index):
            raise scanner.expected("',' or a closing bracket")
        else:
            leaves.append((tuple(index), _original_array(scanner)))
    hierarchy = scanner.listed(Scanner.string, "[]") if scanner.eat(",") else ()
    scanner.expect("}")
    return values.Origin(tuple(leaves), call_hierarchy="/".join(hierarchy))


def _original_array(scanner: Scanner) -> values.OriginalArray | None:
    scanner.expect("{")
    name = "" if scanner.sees("}") else scanner.string()
    index = scanner.integers() if scanner.sees("{") else ()
    scanner.expect("}")
    return values.OriginalArray(name, index) if name else None


_READERS: dict[Kind, Reader] = {
    Kind.BOOL: Scanner.boolean,
    Kind.BOOLS: _booleans,
    Kind.INT: Scanner.integer,
    Kind.INTS: Scanner.integers,
    Kind.INT_LISTS: lambda scanner: scanner.listed(Scanner.integers),
    Kind.FLOAT: lambda scanner: _number(scanner, ElementType.F32),
    Kind.STRING: Scanner.string,
    Kind.SHAPE: read_shape,
    Kind.SHAPES: lambda scanner: scanner.listed(read_shape),
    Kind.PROGRAM_SHAPE: read_program_shape,
    Kind.LITERAL: read_shaped_literal,
    Kind.WINDOW: _window,
    Kind.PADDING: _padding,
    Kind.SLICE: lambda scanner: scanner.listed(_slice_dimension),
    Kind.DIM_LABELS: _dim_labels,
    Kind.SPARSITY: _sparsity,
    Kind.BLOCK_SCALING: _block_scaling,
    Kind.REPLICA_GROUPS: read_replica_groups,
    Kind.ALIASES: lambda scanner: scanner.listed(_alias),
    Kind.BUFFER_DONORS: lambda scanner: scanner.listed(_donor),
    Kind.SHARDING: read_sharding,
    Kind.DOMAIN: _domain,
    Kind.RESULT_ACCURACY: _result_accuracy,
    Kind.STATISTICS: _statistics,
    Kind.ORIGIN: _origin,
    Kind.STRING_MAP: read_string_map,
    Kind.BACKEND_CONFIG: read_string_or_json,
    Kind.TEXT: read_verbatim,
}
