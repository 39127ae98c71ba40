"""Finding where a scheduled module lacks a copy.

XLA updates some operands in place, and keeps a loop's state in one set of buffers. An earlier pass
adds the copies that make this safe, and nothing checks them afterwards.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape

_Buffer = tuple[Instruction, int]  # what fills it, and which leaf of that
_GIVEN = ("parameter", "constant")
_FORWARDING = ("bitcast", "opt-barrier", "add-dependency", "domain")


def missing_copy(module: Module, computations: Sequence[Computation]) -> Instruction | None:
    """The first instruction that needs a copy and has none. Callees must be listed first."""
    flows: dict[Computation, _Flow] = {}
    for computation in computations:
        flow = flows[computation] = _Flow(computation, flows)
        if flow.culprit:
            return flow.culprit
    return _missing_at_the_edge(module, flows[module.entry])


def _missing_at_the_edge(module: Module, flow: _Flow) -> Instruction | None:
    """Arguments are the caller's unless donated, and each result needs a buffer of its own."""
    entry = module.entry
    parameters, result = entry.program_shape
    inputs = dict(zip((index for index, _ in Shape.tuple_of(parameters).leaves()), flow.inputs))
    outputs = dict(zip((index for index, _ in result.leaves()), flow.outputs))
    shared = {
        inputs[index]: outputs[alias.output_index]
        for alias in module["input_output_alias"]
        if (index := (alias.number, *alias.input_index)) in inputs and alias.output_index in outputs
    }
    for buffer, writer in flow.writers.items():
        if buffer[0].opcode == "parameter" and buffer not in shared:
            return writer
    arrays = [outputs[index] for index, leaf in result.leaves() if leaf.is_array]
    borrowed = (each for each in arrays if each[0].opcode in _GIVEN and shared.get(each) != each)
    is_sound = len(set(arrays)) == len(arrays) and not any(borrowed) and flow.can_share(shared)
    return None if is_sound else entry.root


class _Flow:
    """Which buffers each instruction of a computation holds, reads and writes over."""

    def __init__(self, computation: Computation, callees: dict[Computation, _Flow]) -> None:
        self.culprit: Instruction | None = None
        self.writers: dict[_Buffer, Instruction] = {}
        self._callees = callees
        self._held: dict[Instruction, list[_Buffer]] = {}
        self._last_reader: dict[_Buffer, Instruction] = {}
        self._place = {each: at for at, each in enumerate(computation)}
        for each in computation:
            self._held[each] = self._view(each) or self._visit(each)
        self.inputs = [buffer for each in computation.parameters for buffer in self._held[each]]
        self.outputs = self._held[computation.root]
        self._read(self.outputs)

    def _view(self, each: Instruction) -> list[_Buffer] | None:
        if each.opcode == "tuple":
            return [buffer for operand in each.operands for buffer in self._held[operand]]
        if each.opcode == "get-tuple-element":
            (whole,) = each.operands
            held, parts = self._held[whole], whole.shape.tuple_shapes
            is_flat = len(held) == len(parts) and not each.shape.is_tuple
            start = each["index"] if is_flat else sum(map(_width, parts[: each["index"]]))
            return held[start : start + _width(each.shape)]
        is_shallow = each.opcode == "copy" and each.shape.is_tuple
        return self._held[each.operands[0]] if is_shallow or each.opcode in _FORWARDING else None

    def _visit(self, each: Instruction) -> list[_Buffer]:
        given = [buffer for operand in each.operands for buffer in self._held[operand]]
        self._read(given)
        self._last_reader.update(dict.fromkeys(given, each))
        made = [(each, leaf) for leaf in range(_width(each.shape))]
        written: list[_Buffer] = []
        if each.opcode == "while":
            body = self._callees[each["body"]]
            steps = zip(given, made, body.inputs, body.outputs)
            made = [old if before == after else new for old, new, before, after in steps]
            written = [old for old, new in zip(given, made) if old != new]
            counts = Counter(given)
            is_sound = body.can_share(dict(zip(body.inputs, body.outputs)))
            if not is_sound or any(counts[buffer] > 1 for buffer in written):
                self.culprit = self.culprit or each
        elif each.opcode == "call":
            callee = self._callees[each["to_apply"]]
            outer = dict(zip(callee.inputs, given))
            written = [outer[buffer] for buffer in callee.writers if buffer in outer]
            outer.update((kept, kept) for kept in callee.outputs if kept[0].opcode == "constant")
            made = [outer.setdefault(inner, new) for inner, new in zip(callee.outputs, made)]
        elif each.opcode == "conditional":
            written = self._written_by_branches(each)
        else:
            written = [buffer for at in _updated(each) for buffer in self._held[each.operands[at]]]
        for buffer in written:
            if buffer[0].opcode == "constant":
                self.culprit = self.culprit or each
            self.writers[buffer] = each
        return made

    def _written_by_branches(self, conditional: Instruction) -> list[_Buffer]:
        """The branches share the result's buffers, so one that returns its operand lends it."""
        written, choices = [], []
        for branch, operand in zip(conditional.called_computations, conditional.operands[1:]):
            callee = self._callees[branch]
            outer = dict(zip(callee.inputs, self._held[operand]))
            written += [outer[buffer] for buffer in callee.writers if buffer in outer]
            choices.append([outer.get(buffer, buffer) for buffer in callee.outputs])
        for shared in zip(*choices):
            if len(set(shared)) > 1:
                written += [b for b in shared if b[0] in self._place or b[0].opcode == "constant"]
        return written

    def _read(self, buffers: list[_Buffer]) -> None:
        for buffer in buffers:
            self.culprit = self.culprit or self.writers.get(buffer)

    def can_share(self, results: dict[_Buffer, _Buffer]) -> bool:
        """Whether each of these outputs can be made in the buffer of that input."""
        for before, after in results.items():
            maker, reader = after[0], self._last_reader.get(before)
            if before == after:
                continue
            if maker.opcode in _GIVEN or (reader and self._place[reader] > self._place[maker]):
                return False
        return len(set(results.values())) == len(results)


def _width(shape: Shape) -> int:
    return sum(1 for _ in shape.leaves())


def _updated(instruction: Instruction) -> list[int]:
    """The operands that it writes its result over."""
    if instruction.opcode == "dynamic-update-slice":
        return [0]
    if instruction.opcode == "custom-call":
        return [alias.number for alias in instruction["output_to_operand_aliasing"]]
    if instruction.opcode != "fusion":
        return []
    root = instruction["calls"].root
    outputs = map(_source, root.operands if root.opcode == "tuple" else [root])
    updates = [each for each in outputs if each.opcode in ("dynamic-update-slice", "scatter")]
    targets = [_source(each.operands[0]) for each in updates]
    return [each["number"] for each in targets if each.opcode == "parameter"]


def _source(instruction: Instruction) -> Instruction:
    while instruction.opcode == "bitcast":
        instruction = instruction.operands[0]
    return instruction
