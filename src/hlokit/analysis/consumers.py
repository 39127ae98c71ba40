"""The instruction that needs a value: the first to do more with it than hand it on."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence

from hlokit.analysis.async_fusions import is_marker
from hlokit.analysis.costs import only_marks
from hlokit.analysis.dataflow import Callers, Position
from hlokit.ir.calls import bindings
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import ShapeIndex

_Uses = defaultdict[Instruction | tuple[Instruction, int], list[tuple[Instruction, int]]]


class Consumers:
    """Follows values forward, through tuples, fusions, calls, loops, async pairs, casts, and
    what only arranges elements.

    `handed_on` names further instructions that only give the arrays of others.
    """

    def __init__(
        self, callers: Callers, handed_on: Mapping[Instruction, Sequence[Instruction]]
    ) -> None:
        self._callers, self._handed_on = callers, handed_on
        self._uses: dict[Computation, _Uses] = {}

    def first(self, instruction: Instruction) -> Instruction | None:
        """The nearest. None if the value is only returned, or is not used."""
        pending: deque[Position] = deque([(instruction, ())])
        seen = set(pending)
        while pending:
            for step in self._steps(*pending.popleft()):
                if isinstance(step, Instruction):
                    if step is not instruction:  # as in the next trip of a loop
                        return step
                elif step not in seen:
                    seen.add(step)
                    pending.append(step)
        return None

    def _steps(self, holder: Instruction, index: ShapeIndex) -> Iterator[Position | Instruction]:
        """Where all that lies under `index` goes next, and what consumes it there."""
        owner = holder._owner()
        uses = self._uses_in(owner)
        for part in index[:1] or range(len(holder.shape.tuple_shapes)):
            yield from ((user, index[1:]) for user, _ in uses.get((holder, part), ()))
        for user, number in uses.get(holder, ()):
            op = user.op
            if user in self._handed_on or only_marks(user) or is_marker(user, "ConcatBitcast"):
                yield user, (number, *index)[-1:] if user.shape.is_tuple else ()
            elif op.opcode == "tuple":
                yield user, (number, *index)
            elif op.ends or op.opcode in ("convert", "async-update"):
                yield user, ()
            elif op.delegates:
                bound = [(p, index) for p, given in bindings(user) if given is holder]
                yield from bound[-1:] if op.opcode == "while" else bound  # of a loop, the body's
                if not bound:  # it picks the branch
                    yield user
            elif op.forwards or op.shares_buffer:
                if not number:
                    yield user, index
            elif op.opcode == "copy-start" or _only_arranges(user, number):
                yield user, ()
            else:
                yield user
        if holder is owner.root:
            for caller in self._callers[owner]:
                if caller.opcode == "while":
                    yield owner.parameters[0], index
                yield caller, index

    def _uses_in(self, computation: Computation) -> _Uses:
        """Those of a part of a tuple are kept apart, since a loop's state may have thousands."""
        if (uses := self._uses.get(computation)) is None:
            uses = self._uses[computation] = defaultdict(list)
            for user in computation.instructions:
                if user.op.opcode == "get-tuple-element":
                    uses[user._operands[0], user["index"]].append((user, 0))
                    continue
                for number, operand in enumerate(self._handed_on.get(user, user._operands)):
                    uses[operand].append((user, number))
        return uses


def _only_arranges(user: Instruction, number: int) -> bool:
    op = user.op
    is_work = op.collective or op.elementwise or op.opcode == "gather"
    return not is_work and number in range(len(user._operands))[op.moves or slice(0)]
