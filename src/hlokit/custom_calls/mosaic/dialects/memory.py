"""Allocations, views of refs, loads and stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hlokit.custom_calls.mosaic.attributes import keyword
from hlokit.custom_calls.mosaic.code import Operation
from hlokit.custom_calls.mosaic.refs import USUAL_FILL, Ref, filling
from hlokit.custom_calls.mosaic.scalars import Index, known
from hlokit.custom_calls.mosaic.translator import Translator, rule
from hlokit.custom_calls.mosaic.writer import Variable
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape


def is_inside(b: Translator, ref: Ref, limits: Sequence[int] = ()) -> Instruction:
    """Whether it lies in its source, or else within `limits`."""
    conditions: list[Instruction] = []
    for start, size, limit in zip(ref.starts, ref.sizes, limits or ref.source.dimensions):
        conditions += (b.compare(start, 0, "GE"), b.compare(size, 0, "GE"))
        conditions.append(b.compare(start, b.subtract(limit, size), "LE"))
    return b.all_of(conditions)


def require_inside(
    b: Translator, ref: Ref, what: str, limits: Sequence[int] = (), unless: Index = False
) -> None:
    for layer in ref.layers():
        ranges, numbers = [], []
        for start, size in zip(layer.starts, layer.sizes):
            ends = [start] if size == 1 else [start, b.add(start, size)]
            ranges.append(":".join("{}" if known(x) is None else str(known(x)) for x in ends))
            numbers += [x for x in ends if known(x) is None]
        source = layer.source
        has = "has" if source is source.buffer else "is seen here with"
        message = (
            f"{what} {source.buffer.name}[{', '.join(ranges)}] is out of bounds: "
            f"it {has} the shape {list(source.dimensions)}"
        )
        holds = is_inside(b, layer, limits if layer is ref else ())
        b.require(b.or_(holds, b.index(unless)), message, *numbers)


@rule("memref.alloca", "tpu.sem_alloc", "tpu.alloca_union")
def _allocate(b: Translator, op: Operation) -> list[Ref]:
    """The members of a union share memory only to save it, so each gets its own."""
    name = "semaphores" if op.type.is_semaphore else "scoped"
    return [b.allocate(name, each.type) for each in op.results]


@rule("tpu.sem_barrier")
def _barrier(b: Translator, op: Operation) -> Any:
    with b.inside(b.top):
        return b.shared.setdefault("barrier", b.allocate("barrier", op.type))


@rule("tpu.memref_slice")
def _slice(b: Translator, op: Operation, ref: Ref, *operands: Instruction) -> Ref:
    rank = len(ref.axes)
    given = list(reversed(operands[rank:]))
    sizes = [given.pop() if size < 0 else size for size in op.type.dimensions]
    return ref.part(b, operands[:rank], sizes)


@rule("tpu.memref_squeeze")
def _squeeze(b: Translator, op: Operation, ref: Ref) -> Ref:
    kept, axes = list(op.type.dimensions), []
    for axis, size in reversed(list(zip(ref.axes, op.operands[0].type.dimensions, strict=True))):
        if kept and size == kept[-1]:
            axes.append(axis)
            kept.pop()
    return ref.only(axes[::-1])


@rule("tpu.memref_reshape")
def _reshape(b: Translator, op: Operation, ref: Ref) -> Ref:
    return ref.reshaped(op.type.dimensions)


@rule("tpu.memref_pad")
def _pad(b: Translator, op: Operation, ref: Ref) -> Ref:
    return ref.padded(op.type.dimensions, filling(ref.element, b.fill))


@rule("tpu.memref_bitcast")
def _bitcast(b: Translator, op: Operation, ref: Ref) -> Ref:
    if (count := op.type.element.bits // ref.element.bits) > 1:
        row = ref.starts[ref.axes[-2]]
        message = f"a ref that starts at row {{}} is bitcast to a type of {count} rows"
        b.require(b.compare(b.remainder(row, count), 0, "EQ"), message, row)
    return ref.bitcast(b, op.type.element)


@rule("tpu.memref_memory_space_is")
def _is_in_space(b: Translator, op: Operation, ref: Ref) -> Instruction:
    """What may lie anywhere is taken to lie in HBM."""
    space, asked = op.operands[0].type.space, keyword(op["memory_space"])
    return b.constant(asked in (("hbm", "any") if space == "any" else (space,)))


@rule("memref.load")
def _load_scalar(b: Translator, op: Operation, ref: Ref, *indices: Instruction) -> Instruction:
    """Kernels look ahead past the end of their tables, and the chip lets them. What lies there
    counts as never written. It is usually given as the nearest entry, which is a safe index."""
    element = ref.part(b, indices, [1] * len(indices))
    inside = b.all_of(is_inside(b, each) for each in element.layers())
    if ref.source.buffer.may_be_unwritten:
        b.doubt(op.results[0])
    b.checks.suspect(b.not_(inside))
    unwritten = b.constant(filling(op.type.element, b.fill))
    x = b.reshaped(element.read(b), ()) if element.can_fit else unwritten
    return x if b.fill == USUAL_FILL else b.select(inside, x, unwritten)


@rule("vector.load", "tpu.strided_load")
def _load(b: Translator, op: Operation, ref: Ref, *indices: Instruction) -> Instruction:
    sizes = _with_rank(op.type.dimensions, len(indices))
    strides = op.attributes.get("strides") or [1] * len(sizes)
    span = _span(b, ref, indices, sizes, strides)
    if ref.source.buffer.may_be_unwritten:
        b.doubt(op.results[0])
    if b.checks_bounds or not all(each.can_fit for each in span.layers()[1:]):
        require_inside(b, span, "a load of")
        if not span.can_fit:
            return b.full(op.type.shape)
        x = span.read(b)
    else:
        x = _read_anywhere(b, op, span)
    if x.shape.dimensions != sizes:
        x = b.slice(x, slice=[(0, n, step or 1) for n, step in zip(x.shape.dimensions, strides)])
    if x.shape.dimensions != sizes:  # a stride of 0 repeats
        kept = [at for at, step in enumerate(strides) if step]
        x = b.broadcast(b.reshaped(x, (sizes[at] for at in kept)), dimensions=kept, shape=sizes)
    return b.reshaped(x, op.type.dimensions)


@rule("tpu.vector_store", "tpu.strided_store", "vector.store", "memref.store")
def _store(b: Translator, op: Operation, x: Instruction, ref: Ref, *rest: Instruction) -> None:
    rank = len(ref.axes)
    sizes = _with_rank(x.shape.dimensions, rank)
    strides = op.attributes.get("strides") or [1] * rank
    span = _span(b, ref, rest[:rank], sizes, strides)
    require_inside(b, span, "a store to")
    if not span.can_fit:
        return
    x, mask = b.reshaped(x, sizes), b.reshaped(rest[rank], sizes) if rest[rank:] else None
    if span.dimensions != sizes:
        gaps = [(0, 0, step - 1) for step in strides]
        everywhere = b.broadcast(b.constant(True), dimensions=(), shape=sizes)
        mask = b.pad(mask or everywhere, b.constant(False), padding=gaps)
        x = b.pad(x, b.constant(0, element_type=x.shape.element_type), padding=gaps)
    if op.attributes.get("add"):
        x = b.add(span.read(b), x)
    span.write(b, x if mask is None else b.select(mask, x, span.read(b)))


def _read_anywhere(b: Translator, op: Operation, span: Ref) -> Instruction:
    """A kernel that turns the chip's checks off may read past an end, where nothing was written."""
    for outer in span.layers()[1:2]:
        require_inside(b, outer, "a load of")
    if known(inside := is_inside(b, span)):
        return span.read(b)
    b.doubt(op.results[0])
    loaded = Variable(Shape.array(span.element, span.fixed_dimensions), b.scope)
    fill = filling(span.element, b.fill)
    b.when(
        inside,
        lambda: b.set(loaded, span.read(b)),
        lambda: b.set(loaded, span.read_overhanging(b, fill)),
    )
    return b.get(loaded)


def _with_rank(sizes: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(sizes)) + sizes


def _span(
    b: Translator, ref: Ref, starts: Sequence[Index], sizes: Sequence[int], strides: Sequence[int]
) -> Ref:
    """From the first element of an access to its last."""
    return ref.part(b, starts, [(n - 1) * step + 1 for n, step in zip(sizes, strides, strict=True)])
