"""Finding where a scheduled module lacks a copy.

XLA updates some operands in place, and keeps a loop's state in one set of buffers. An earlier pass
adds the copies that make this safe, and nothing checks them afterwards.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from hlokit.analysis.dataflow import Dataflow, Position, leaves_of, same_memory
from hlokit.analysis.liveness import Liveness, Value
from hlokit.analysis.memory.in_place import must_overwrite
from hlokit.ir.calls import operands_for
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import ShapeIndex

_GIVEN = ("parameter", "constant")


def missing_copy(module: Module, computations: Sequence[Computation]) -> Instruction | None:
    """The first instruction that needs a copy and has none. Callees must be listed first."""
    flow = Dataflow(_same_buffer, ("call", "while"))
    writes: dict[Computation, _Writes] = {}
    for computation in computations:
        writes[computation] = _Writes(computation, flow, writes)
        if culprit := writes[computation].culprit:
            return culprit
    return _missing_at_the_edge(module, writes[module.entry])


def _same_buffer(instruction: Instruction, index: ShapeIndex) -> Position | None:
    """The copy of a tuple holds the same buffers. Async work counts as done in two steps, since
    it may make its result in an operand that it still holds."""
    op = instruction.op
    if index and op.opcode == "copy":
        return instruction.operands[0], index
    return None if op.starts or op.ends else same_memory(instruction, index)


def _missing_at_the_edge(module: Module, entry: _Writes) -> Instruction | None:
    """Arguments are the caller's unless donated, and each result needs a buffer of its own."""
    root = module.entry.root
    inputs = {(each.instruction["number"], each.index): each for each in entry.inputs}
    outputs = dict(zip(leaves_of(root.shape), entry.outputs))
    shared = {
        inputs[given]: outputs[alias.output_index]
        for alias in module["input_output_alias"]
        if (given := (alias.number, alias.input_index)) in inputs and alias.output_index in outputs
    }
    for buffer, writer in entry.writers.items():
        if buffer.instruction.opcode == "parameter" and buffer not in shared:
            return writer
    arrays = [outputs[index] for index, leaf in root.shape.leaves() if leaf.is_array]
    borrowed = (a for a in arrays if a.instruction.opcode in _GIVEN and shared.get(a) is not a)
    is_sound = len(set(arrays)) == len(arrays) and not any(borrowed) and _can_share(shared)
    return None if is_sound else root


class _Writes:
    """Which buffers of a computation are written over, and the first writer that may not."""

    def __init__(
        self, computation: Computation, flow: Dataflow, callees: Mapping[Computation, _Writes]
    ) -> None:
        self.culprit: Instruction | None = None
        self.writers: dict[Value, Instruction] = {}
        self._callees = callees
        self._live = live = Liveness.of(computation.instructions, computation.root, flow)
        self.inputs = [buffer for each in computation.parameters for buffer in live.held(each)]
        self.outputs = list(live.held(computation.root))
        for at, each in enumerate(live.schedule):
            written = list(filter(_holds_data, self._written(each)))
            self.writers.update(dict.fromkeys(written, each))
            if any(b.end > at or b.instruction.opcode == "constant" for b in written):
                self.culprit = self.culprit or each

    def _written(self, each: Instruction) -> list[Value]:
        held, parts, written = self._live.held, self._live.parts, []
        if each.opcode == "while":
            body, given = self._callees[each["body"]], list(held(each.operands[0]))
            written = [old for old, new in zip(given, held(each)) if old is not new]
            counts = Counter(given)
            is_sound = _can_share(dict(zip(body.inputs, body.outputs)))
            if not is_sound or any(counts[b] > 1 for b in filter(_holds_data, written)):
                self.culprit = self.culprit or each
        elif each.opcode in ("call", "conditional"):
            choices = []
            for called, operands in operands_for(each):
                callee = self._callees[called]
                outer = dict(zip(callee.inputs, (b for one in operands for b in held(one))))
                written += [outer[buffer] for buffer in callee.writers if buffer in outer]
                choices.append([outer.get(buffer, buffer) for buffer in callee.outputs])
            # Branches share the result's buffers, so one that returns its operand lends it.
            for shared in (shared for shared in zip(*choices) if len(set(shared)) > 1):
                written += [
                    b
                    for b in shared
                    if b.instruction in parts or b.instruction.opcode == "constant"
                ]
        else:
            for operand, part in must_overwrite(each).values():
                written += [b for index, b in parts[operand].items() if index[: len(part)] == part]
        return written


def _holds_data(buffer: Value) -> bool:
    """A token does not, so XLA never copies one."""
    return buffer.shape.is_array or buffer.shape.is_tuple


def _can_share(results: Mapping[Value, Value]) -> bool:
    """Whether each of these outputs can be made in the buffer of that input."""
    results = {before: after for before, after in results.items() if _holds_data(before)}
    return len(set(results.values())) == len(results) and all(
        before is after or (after.instruction.opcode not in _GIVEN and before.end <= after.start)
        for before, after in results.items()
    )
