"""Copies and semaphores. A copy is made as soon as it is started, and signals its bytes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from hlokit.custom_calls.mosaic.code import Operation, Value
from hlokit.custom_calls.mosaic.devices import Stages
from hlokit.custom_calls.mosaic.dialects.control import count
from hlokit.custom_calls.mosaic.dialects.memory import require_inside
from hlokit.custom_calls.mosaic.refs import Ref
from hlokit.custom_calls.mosaic.scalars import Index, known
from hlokit.custom_calls.mosaic.translator import Translator, address_of, rule
from hlokit.custom_calls.mosaic.vmem import LANES, SUBLANES, packing
from hlokit.custom_calls.mosaic.writer import INDEX, Variable, Writer
from hlokit.ir.instruction import Instruction

_CHUNK = 32  # rows that a copy of a size given at run time moves at once


@rule("tpu.enqueue_dma")
def _start(b: Translator, op: Operation, *operands: Any) -> None:
    (source,), sent, (target,), received, *_ = op.groups(operands)
    (shaped,), sent_types, _, received_types, *_ = op.groups(op.operands)
    device = _device(b, op, operands)
    size = _bytes(b, source)
    sizes: list[Index] = list(source.dimensions)
    may_overhang = not b.checks_bounds or min(shaped.type.dimensions, default=0) < 0
    for ref, what in ((source, "a copy from"), (target, "a copy to")):
        limits = _tiled(ref) if may_overhang else list(ref.source.dimensions)
        require_inside(b, ref, what, limits, unless=b.compare(size, 0, "EQ"))
        for at, axis in enumerate(ref.axes):
            end = ref.source.dimensions[axis]
            if limits[axis] > end or known(sizes[at]) is None:
                sizes[at] = b.minimum(sizes[at], b.subtract(end, ref.starts[axis]))
    target.source.buffer.may_be_unwritten |= source.source.buffer.may_be_unwritten

    def move(offsets: Sequence[Index], piece: Sequence[int]) -> None:
        old, new = source.part(b, offsets, piece), target.part(b, offsets, piece)
        if old.can_fit and new.can_fit:
            _on_device(b, device, new, old.read(b), lambda ref, x: ref.write(b, x))

    largest = map(
        min, *([ref.source.dimensions[at] for at in ref.axes] for ref in (source, target))
    )
    _in_pieces(b, b.flow(op) if device else b, list(zip(sizes, largest)), move)
    for semaphore, value in zip(received, received_types):
        _signal(b, device, semaphore, _amount(b, value, size))
    for semaphore, value in zip(sent, sent_types):
        _signal(b, None, semaphore, _amount(b, value, size))


@rule("tpu.wait_dma", "tpu.wait_dma2")
def _wait_for_copy(b: Translator, op: Operation, *operands: Any) -> None:
    """Before it had groups of operands, `wait_dma` took a semaphore and a ref."""
    at, ref = 0, operands[min(2, len(operands) - 1)]
    if "wait_target" in op.attributes:
        source, sent, target, received, *_ = op.groups(range(len(operands)))
        (at,), (side,) = (received, target) if op["wait_target"] else (sent, source)
        ref = operands[side]
    _wait(b, operands[at], _amount(b, op.operands[at], _bytes(b, ref)), "the wait for {} bytes")


@rule("tpu.sem_signal")
def _semaphore_signal(b: Translator, op: Operation, *operands: Any) -> None:
    _signal(b, _device(b, op, operands), *operands[:2])


@rule("tpu.sem_wait")
def _semaphore_wait(b: Translator, op: Operation, semaphore: Ref, amount: Instruction) -> None:
    _wait(b, semaphore, amount, "the wait for a count of {}")


@rule("tpu.sem_read")
def _semaphore_read(b: Translator, op: Operation, semaphore: Ref) -> Instruction:
    require_inside(b, semaphore, "a read of")
    return _count_of(b, semaphore)


def _device(b: Translator, op: Operation, operands: Sequence[Any]) -> Instruction | None:
    device: Instruction | None = address_of(op, operands)[0]
    if device is not None:
        exists = b.and_(b.compare(device, 0, "GE"), b.compare(device, b.device_count, "LT"))
        b.require(exists, "it sends to device {}, but there are {}", device, b.device_count)
    return device


def _bytes(b: Translator, ref: Ref) -> Instruction:
    elements: Instruction = functools.reduce(b.multiply, ref.dimensions, b.index(1))
    if ref.element.bits < 8:
        return b.divide(elements, 8 // ref.element.bits)
    return b.multiply(elements, ref.element.itemsize)


def _amount(b: Translator, semaphore: Value, size: Instruction) -> Instruction:
    return size if semaphore.type.name == "dma_semaphore" else b.index(1)


def _tiled(ref: Ref) -> list[int]:
    """An array has room for whole tiles. Pallas rounds a size given at run time up to those, and so
    do kernels that turn the chip's checks off. What lies there is not copied."""
    sizes, rows = ref.source.dimensions, SUBLANES * packing(ref.element.bits)
    tiles = (*[1] * (len(sizes) - 2), rows, LANES) if len(sizes) > 1 else (rows * LANES,)
    return [size + -size % tile for size, tile in zip(sizes, tiles)]


def _in_pieces(
    b: Translator,
    flow: Writer | Stages,
    sizes: Sequence[tuple[Index, int]],
    move: Callable[[Sequence[Index], Sequence[int]], None],
    offsets: Sequence[Index] = (),
    piece: Sequence[int] = (),
) -> None:
    """HLO's slices have fixed sizes. So for a size given at run time, which comes with its
    largest, a loop moves chunks, and another the rest one at a time."""
    if not sizes:
        move(offsets, piece)
        return
    (size, largest), *others = sizes

    def rest(length: int, offset: Index) -> None:
        _in_pieces(b, flow, others, move, [*offsets, offset], [*piece, length])

    if (fixed := known(size)) is not None:
        rest(max(fixed, 0), 0)
        return
    chunks_end: Index = 0
    if largest >= _CHUNK:
        chunks_end = b.subtract(size, b.remainder(size, _CHUNK))
        count(b, flow, functools.partial(rest, _CHUNK), (0, chunks_end, _CHUNK), "copy")
    count(b, flow, functools.partial(rest, 1), (chunks_end, size, 1), "copy")


def _on_device(
    b: Translator,
    device: Instruction | None,
    ref: Ref,
    x: Instruction,
    change: Callable[[Ref, Instruction], object],
) -> None:
    """Changes the memory that `ref` stands for on that device."""
    if device is None or b.stages is None:
        change(ref, x)
        return
    starts = [s for each in ref.layers() for s in each.starts if isinstance(s, Instruction)]

    def receive(given: Sequence[Instruction]) -> None:
        theirs: dict[Index, Index] = dict(zip(starts, given))
        change(ref.mapped(lambda start: theirs.get(start, start)), given[-1])

    b.stages.send(device, [*starts, x], receive)


def _count_of(b: Translator, semaphore: Ref) -> Instruction:
    return b.reshaped(semaphore.read(b), ())


def _signal(b: Translator, device: Instruction | None, semaphore: Ref, amount: Instruction) -> None:
    require_inside(b, semaphore, "a signal to")
    _on_device(
        b, device, semaphore, amount, lambda ref, x: ref.write(b, b.add(_count_of(b, ref), x))
    )


def _wait(b: Translator, semaphore: Ref, amount: Instruction, what: str) -> None:
    require_inside(b, semaphore, "a wait on")
    message = f"{what} can never end: its semaphore stays at {{}}"

    def is_ready() -> Instruction:
        return b.compare(_count_of(b, semaphore), amount, "GE")

    if b.stages is None:
        b.require(is_ready(), message, amount, _count_of(b, semaphore))
    else:
        numbers = b.shared.setdefault("awaited", [Variable(INDEX, b.top), Variable(INDEX, b.top)])

        def test() -> Instruction:
            b.set(numbers[0], amount)
            b.set(numbers[1], _count_of(b, semaphore))
            return is_ready()

        is_stuck, here = b.stages.wait(test), b.location
        b.afterwards.append(
            lambda: b.checks.require(b.not_(is_stuck()), here, message, *map(b.get, numbers))
        )
    semaphore.write(b, b.subtract(_count_of(b, semaphore), amount))
