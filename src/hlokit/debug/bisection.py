"""Finding where two backends first disagree.

Each test runs a part of the module whole, so a fault that needs several instructions together
survives. First the earliest instruction that is wrong with all that it depends on is found, then
the fewest instructions above it that still go wrong, then the same inside what those call.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from hlokit.analysis.place import Call, Place, describe
from hlokit.backends.builtin.control_flow import branch_taken
from hlokit.backends.interface import Backend, RunOptions
from hlokit.debug.cutting import cut, is_free, sinks, values_of
from hlokit.debug.disagreement import Judge
from hlokit.errors import HloError
from hlokit.fake_data.arguments import with_fake_constants
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.source import SourceText
from hlokit.ir.value import Value
from hlokit.passes.inlining import inline
from hlokit.replay.comparison import Comparison, compare
from hlokit.replay.running import backend_name, compile, run, unpack
from hlokit.reports import Lines, Report, Section

_SUSPECT = 1e-5  # a relative difference for which an iteration is worth the judge's time
_FEW = 4  # suspects, which are tested one at a time


@dataclasses.dataclass(frozen=True, repr=False)
class Divergence(Report):
    """Where two backends first disagree, and a small case that shows it."""

    place: Place
    """The first instruction whose value is wrong."""
    instructions: tuple[Instruction, ...]
    """Those that it takes together, ending with that one."""
    snapshot: Snapshot
    """They alone, with the inputs that they had and the reference's result."""
    comparison: Comparison
    outputs: tuple[str, ...] = ()
    """The paths of the whole module's outputs that differ, where it has them."""
    sides: tuple[str, str] = ("xla", "builtin")
    """The names of the backend and of the reference."""

    def _sections(self, top: int | None) -> Iterator[Section]:
        instruction = self.place.instruction
        where = instruction.locate()
        line = f" ({where['file']}:{where['line']})" if "line" in where else ""
        details = describe(self.place, self.instructions, outputs=self.outputs)
        yield [
            f"{' and '.join(self.sides)} first disagree at '{instruction.name}'{line}",
            Lines(f"{details}\n{self.comparison}".split("\n")),
        ]

    def _data(self, top: int | None) -> Any:
        names = [each.name for each in self.instructions]
        found = {"instructions": names, "outputs": self.outputs, "comparison": self.comparison}
        return self.place.to_json() | found


class _Case(NamedTuple):
    module: Module
    arguments: tuple[Value, ...]
    path: tuple[Call, ...] = ()


def bisect(
    module: Module | Snapshot,
    *arguments: Value,
    backend: str | Backend = "xla",
    reference: str | Backend = "builtin",
    rtol: float | None = None,
    atol: float | None = None,
    options: RunOptions | None = None,
    on_test: Callable[[], object] = lambda: None,
) -> Divergence | None:
    """Finds where two backends first differ by more than rounding. None means that they agree."""
    module, arguments = unpack(module, arguments)
    options = options or RunOptions()
    judge = Judge(backend, reference, options, rtol, atol)
    if not (whole := judge.disagreement(module, arguments)):
        return None
    work = with_fake_constants(module, options.seed) if options.fake_constants else module.clone()
    # Cutting and inlining keep an instruction's position, so that serves as its identity.
    originals = list(module.instructions())
    work.source = SourceText(module.source.file)
    for number, each in enumerate(work.instructions()):
        each.position = number
    search = _Search(judge, originals, on_test)
    case = _Case(work, arguments)
    while True:
        case = search.fewest(case, search.earliest(case))
        if (inner := next(filter(search.fails, search.insides(case)), None)) is None:
            break
        case = inner
    expected = run(case.module, *case.arguments, backend=reference, options=options)
    culprits = _working(case.module.entry) or [case.module.entry.root]
    return Divergence(
        place=Place(search.original(case.module.entry.root), case.path),
        instructions=tuple(dict.fromkeys(map(search.original, culprits))),
        snapshot=Snapshot(case.module, case.arguments, expected),
        comparison=judge.disagreement(case.module, case.arguments) or whole,
        outputs=tuple(each.path for each in whole.outputs if each.mismatches and each.path),
        sides=(backend_name(backend), backend_name(reference)),
    )


class _Search:
    def __init__(
        self, judge: Judge, originals: list[Instruction], on_test: Callable[[], object]
    ) -> None:
        self._judge = judge
        self._originals = originals
        self._on_test = on_test

    def original(self, instruction: Instruction) -> Instruction:
        return (
            instruction if instruction.position is None else self._originals[instruction.position]
        )

    def fails(self, case: _Case) -> bool | None:
        """None for a part that a backend cannot run, which tells nothing."""
        self._on_test()
        try:
            return self._judge.disagreement(case.module, case.arguments) is not None
        except HloError:
            return None

    def part(
        self, case: _Case, outputs: Sequence[Instruction], inside: set[Instruction] | None
    ) -> _Case:
        module, inputs = cut(outputs, inside)
        return _Case(module, values_of(inputs, case.arguments, self._judge.options), case.path)

    def earliest(self, case: _Case) -> Instruction:
        """An instruction that is wrong though its operands are right."""
        wrong = case.module.entry.root
        tested: set[Instruction] = set()
        suspects = _ancestors([wrong])
        while True:
            if suspects:
                probes = _middle(suspects)
            else:  # a right value may have hidden a wrong one above it
                operands = dict.fromkeys(wrong.operands)
                probes = [each for each in operands if each not in tested and _is_working(each)]
            if not probes:
                return wrong
            if (found := self._first_wrong(case, probes)) is None:
                tested.update(probes)
                cleared = {*probes, *_ancestors(probes)}
                suspects = [each for each in suspects if each not in cleared]
            else:
                tested.update(probes[: probes.index(found) + 1])
                above = _ancestors([found])
                remaining = set(suspects or above) - tested
                wrong, suspects = found, [each for each in above if each in remaining]

    def _first_wrong(self, case: _Case, probes: Sequence[Instruction]) -> Instruction | None:
        """They are tested together, and then by halves."""
        verdict = self.fails(self.part(case, probes, None))
        if verdict is False or len(probes) == 1:
            return probes[0] if verdict else None
        half = len(probes) // 2
        return self._first_wrong(case, probes[:half]) or self._first_wrong(case, probes[half:])

    def fewest(self, case: _Case, wrong: Instruction) -> _Case:
        """The smallest part above `wrong` that still fails on the inputs that it had."""
        nearest_first = [wrong]
        seen = {wrong}
        for each in nearest_first:
            fresh = [
                operand
                for operand in dict.fromkeys(each.operands)
                if operand not in seen and _is_working(operand)
            ]
            seen.update(fresh)
            nearest_first += fresh
        count = 1
        while not self.fails(best := self.part(case, [wrong], set(nearest_first[:count]))):
            if count >= len(nearest_first):
                return case  # it fails only beside code that it does not depend on
            count *= 2
        inside = set(nearest_first[:count])
        pending = _halves(nearest_first[1:count])
        while pending:
            dropped = pending.pop()
            smaller = self.part(case, [wrong], trial := inside.difference(dropped))
            is_same = len(_working(smaller.module.entry)) == len(_working(best.module.entry))
            if is_same or self.fails(smaller):
                inside, best = trial, smaller
            elif len(dropped) > 1:
                pending += _halves(dropped)
        return best

    def insides(self, case: _Case) -> Iterator[_Case]:
        """The same work, one level of calls further in."""
        working = _working(case.module.entry)
        callers = [
            each
            for each in working
            if each.op.calls_whole and not each.op.starts and each.opcode != "custom-call"
        ]
        for caller in callers:
            operands = values_of(caller.operands, case.arguments, self._judge.options)
            for computation, arguments, iteration in self._calls(caller, operands):
                called = self.original(computation.root).parent or computation
                yield _Case(
                    _alone(computation),
                    arguments,
                    (*case.path, Call(self.original(caller), called, iteration)),
                )
        flat = case.module.clone()
        if len(working) > 1 and inline(
            flat, lambda each: each.opcode == "call" and each.parent is flat.entry
        ):
            yield case._replace(module=flat)

    def _calls(
        self, caller: Instruction, operands: tuple[Value, ...]
    ) -> Iterator[tuple[Computation, tuple[Value, ...], int | None]]:
        called = caller.called_computations
        if caller.opcode == "conditional":
            index = branch_taken(operands[0], len(called))
            yield called[index], (operands[index + 1],), None
        elif caller.opcode != "while":
            yield called[0], operands, None
        else:
            yield from self._iterations(caller, operands[0])

    def _iterations(
        self, loop: Instruction, state: Value
    ) -> Iterator[tuple[Computation, tuple[Value, ...], int]]:
        """The iterations whose results differ, each from the reference's own state."""
        judge = self._judge
        rtol = _SUSPECT if judge.rtol is None else judge.rtol
        try:
            condition, body = (
                [
                    compile(_alone(computation), each, judge.options)
                    for each in (judge.backend, judge.reference)
                ]
                for computation in (loop["condition"], loop["body"])
            )
        except HloError:
            return
        iteration = 0
        while True:
            theirs, goes_on = (bool(each(state)) for each in condition)
            if theirs != goes_on:
                yield loop["condition"], (state,), iteration
            if not goes_on:
                return
            actual, expected = (each(state) for each in body)
            if not compare(actual, expected, rtol=rtol, atol=judge.atol).matches:
                yield loop["body"], (state,), iteration
            state, iteration = expected, iteration + 1


def _alone(computation: Computation) -> Module:
    return cut([computation.root], inputs=computation.parameters).module


def _is_working(instruction: Instruction) -> bool:
    return instruction.opcode != "parameter" and not is_free(instruction)


def _working(computation: Computation) -> list[Instruction]:
    return list(filter(_is_working, computation.post_order()))


def _ancestors(instructions: Sequence[Instruction]) -> list[Instruction]:
    operands = (operand for each in instructions for operand in each.operands)
    return list(filter(_is_working, post_order(operands, lambda each: each.operands)))


def _halves(group: list[Instruction]) -> list[list[Instruction]]:
    return [half for half in (group[: len(group) // 2], group[len(group) // 2 :]) if half]


def _middle(suspects: Sequence[Instruction]) -> list[Instruction]:
    """Suspects that together depend on about half of them: one, unless they lie side by side as
    a loop's outputs do. They are in post order."""
    above: dict[Instruction, int] = {}  # as bit sets
    for at, each in enumerate(suspects):
        bits = 1 << at
        for operand in each.operands:
            bits |= above.get(operand, 0)
        above[each] = bits
    count = len(suspects)
    best = min(suspects, key=lambda each: abs(2 * above[each].bit_count() - count))
    is_even = count < _FEW or count <= 4 * above[best].bit_count() <= 3 * count
    return [best] if is_even else sinks(suspects[: count // 2])
