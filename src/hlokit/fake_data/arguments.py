"""Seeded data for what a dump does not hold: arguments, elided constants and the infeed."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence

from hlokit.errors import RunTimeoutError
from hlokit.fake_data.constraints import find_constraints
from hlokit.fake_data.values import fake_value
from hlokit.formats.sources import Source, as_module
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.shape_check import require_ranks
from hlokit.ir.value import Value
from hlokit.memory_limits import require_memory
from hlokit.verifier import verify

_ARGUMENTS, _CONSTANTS, _INFEED = range(3)  # each has its own stream of a seed


def fake_arguments(module: Source, seed: int = 0) -> tuple[Value, ...]:
    """Makes random arguments that suit the way in which the module uses them.

    Indices are in range, initial values of reductions are identities, sort keys have no ties,
    and weights are scaled by their fan-in. Divisors and the operands of roots, logarithms and
    powers lie from 0.5 to 1.5. Other floats lie from -1 to 1, and integers from 0 to 9. Arrays
    other than sort keys repeat after 1,048,573 elements.
    """
    return fake_device_arguments(as_module(module), seed)[0]


def fake_device_arguments(
    module: Module,
    seed: int,
    devices: int = 1,
    max_memory: int | None = None,
    timeout: float | None = None,
) -> list[tuple[Value, ...]]:
    verify(module, allow_mixed_precision=True)
    if not (parameters := module.entry.parameters):
        return [()] * devices
    values = _fake(module, parameters, (seed, _ARGUMENTS), max_memory, "fake arguments", devices)
    made: list[tuple[Value, ...]] = []
    start = time.monotonic()
    while len(made) < devices:
        if made and timeout is not None and time.monotonic() - start > timeout:
            message = f"timeout: after {timeout:g} s, {len(made):,} of {devices:,} devices"
            raise RunTimeoutError(f"{message} had their fake arguments", file=module.source.file)
        made.append(tuple(itertools.islice(values, len(parameters))))
    return made


def with_fake_constants(module: Module, seed: int, max_memory: int | None = None) -> Module:
    """A copy of a valid module, with data in each constant that the dump left out."""
    module = module.clone()
    elided = [
        each
        for each in module.instructions()
        if each.opcode == "constant" and each["literal"].is_elided
    ]
    for constant, value in zip(
        elided, _fake(module, elided, (seed, _CONSTANTS), max_memory, "fake constants")
    ):
        constant["literal"] = _fill(constant["literal"], value)
    return module


class FakeInfeed:
    """An endless infeed, whose values take the shape that is asked for. Each run starts anew."""

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed

    def __iter__(self) -> Iterator[Callable[[Shape], Value]]:
        for count in itertools.count():
            yield functools.partial(fake_value, seed=(self._seed, _INFEED, count))


def _fake(
    module: Module,
    sources: Sequence[Instruction],
    seed: tuple[int, int],
    max_memory: int | None,
    what: str,
    copies: int = 1,
) -> Iterator[Value]:
    if not sources:
        return
    require_ranks(sources)
    largest = max(sources, key=lambda each: each.shape.nbytes)
    needed = copies * sum(each.shape.nbytes for each in sources)
    require_memory(needed, max_memory, what, **largest.locate())
    constraints = find_constraints(module)
    for at, source in enumerate(each for _ in range(copies) for each in sources):
        own = {index: constraints.get((source, index)) for index, _ in source.shape.leaves()}
        yield fake_value(source.shape, (*seed, at), own)


def _fill(literal: Literal, value: Value) -> Literal:
    if literal.shape.is_tuple and literal.elements:
        return literal._replace(elements=tuple(map(_fill, literal.elements, value)))
    return Literal.from_value(value, literal.shape) if literal.is_elided else literal
