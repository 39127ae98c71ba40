"""Branches, loops and regions, and the ops that only ask or tell the hardware something."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from hlokit.custom_calls.mosaic.code import Operation
from hlokit.custom_calls.mosaic.devices import Stages, device_id
from hlokit.custom_calls.mosaic.scalars import Index, known
from hlokit.custom_calls.mosaic.translator import Translator, rule
from hlokit.custom_calls.mosaic.writer import Variable, Writer
from hlokit.ir.instruction import Instruction


def count(
    b: Translator,
    flow: Writer | Stages,
    steps: Callable[[Instruction], object],
    span: tuple[Index, Index, Index],
    name: str = "loop",
) -> None:
    """Runs `steps` for each number of a `range`. After a fault, a bound may be anything."""
    start, stop, stride = map(b.index, span)
    counter = b.variable(start)
    is_fixed = None not in map(known, (start, stop, stride))

    def test() -> Instruction:
        more = b.compare(b.get(counter), stop, "LT")
        return more if is_fixed else b.and_(more, b.checks.is_sound)

    def step() -> None:
        steps(b.get(counter))
        b.set(counter, b.add(b.get(counter), stride))

    flow.repeat(test, step, name)


@rule("scf.if")
def _if(b: Translator, op: Operation, condition: Instruction) -> list[Instruction]:
    results = [Variable(each.type.shape, b.scope) for each in op.results]
    then, otherwise = op.regions
    if (truth := known(condition)) is not None:
        return b.run(then if truth else otherwise, ())
    b.flow(op).when(
        condition,
        lambda: _assign(b, results, b.run(then, ())),
        lambda: _assign(b, results, b.run(otherwise, ())),
    )
    return list(map(b.get, results))


@rule("scf.for")
def _for(b: Translator, op: Operation, *operands: Instruction) -> list[Instruction]:
    start, stop, stride, *first = operands
    state = list(map(b.variable, first))

    def step(index: Instruction) -> None:
        _assign(b, state, b.run(op.regions[0], [index, *map(b.get, state)]))

    count(b, b.flow(op), step, (start, stop, stride))
    return list(map(b.get, state))


@rule("scf.while")
def _while(b: Translator, op: Operation, *first: Instruction) -> list[Instruction]:
    """Its test may change memory, so that runs before the loop and at the end of each step."""
    before, after = op.regions
    more, *state = map(b.variable, b.run(before, first))

    def step() -> None:
        _assign(b, [more, *state], b.run(before, b.run(after, list(map(b.get, state)))))

    b.flow(op).repeat(lambda: b.and_(b.get(more), b.checks.is_sound), step)
    return list(map(b.get, state))


@rule("tpu.region", "tpu.trace")
def _region(b: Translator, op: Operation) -> list[Any]:
    return b.run(op.regions[0], ())


@rule("cf.assert")
def _assert(b: Translator, op: Operation, holds: Instruction) -> None:
    b.require(holds, f"its check fails: {op['msg']:.400}".replace("{}", "{ }"))


@rule("tpu.iteration_bound")
def _bound(b: Translator, op: Operation) -> Instruction:
    return b.bounds[int(op["dim"])]


@rule("tpu.device_id")
def _device(b: Translator, op: Operation) -> Instruction:
    return device_id(b)


@rule("tpu.assume_multiple", "tpu.annotate", "tpu.erase_memref_layout", "memref.memory_space_cast")
def _same(b: Translator, op: Operation, x: Any) -> Any:
    return x


@rule("tpu.trace_start", "tpu.trace_stop", "tpu.trace_value", "tpu.log", "tpu.log_buffer")
@rule("tpu.delay", "tpu.request_p_state")
def _nothing(b: Translator, op: Operation, *operands: Any) -> None:
    pass


def _assign(b: Translator, variables: Sequence[Variable], values: Sequence[Instruction]) -> None:
    for variable, value in zip(variables, values, strict=True):
        b.set(variable, value)
