"""Finding where two backends first disagree.

Each test runs a part of the module whole, so a fault that needs several instructions together
survives. First the earliest instruction that is wrong with all that it depends on is found, then
the fewest instructions above it that still go wrong, then the same inside what those call.
Where the backend is XLA, that small part then serves to find the cure.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from hlokit.analysis.place import Call, Place, describe
from hlokit.analysis.sharding.partitioning import is_exit
from hlokit.backends.builtin.control_flow import branch_taken
from hlokit.backends.interface import Backend, RunOptions
from hlokit.custom_calls.targets import target_of
from hlokit.debug.cure.diagnosis import Diagnosis, diagnose, tried_as_flags
from hlokit.debug.cure.remedies import Cure
from hlokit.debug.cutting import (
    cut,
    is_free,
    needs_devices,
    on_one_device,
    sinks,
    snapshot_of,
    values_of,
)
from hlokit.debug.disagreement import Judge, Trial, symptom, with_suspect_first
from hlokit.debug.extraction import record
from hlokit.debug.soundness import assumptions, indivisible, per_device
from hlokit.errors import HloError
from hlokit.fake_data.arguments import with_fake_constants
from hlokit.formats.sources import Source, as_snapshot
from hlokit.ir.calls import is_control_flow
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.source import SourceText
from hlokit.ir.value import Value
from hlokit.passes.inlining import inline
from hlokit.replay.comparison import Comparison, compare
from hlokit.replay.inputs import Inputs, choose_inputs
from hlokit.replay.running import backend_name, unpack
from hlokit.replay.timing import compile_for_inputs
from hlokit.reports import Lines, Report, Section
from hlokit.units import counted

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
    diagnosis: Diagnosis | None = None
    """Where the backend is XLA: the pass whose output is wrong, and the cure."""

    @property
    def cure(self) -> Cure | None:
        """What to turn off in XLA, if anything makes its answer right."""
        return self.diagnosis.cure if self.diagnosis else None

    def _sections(self, top: int | None) -> Iterator[Section]:
        instruction = self.place.instruction
        where = instruction.locate()
        line = (
            f" ({where['file']}:{where['line']})" if where.get("file") and "line" in where else ""
        )
        details = describe(self.place, self.instructions, outputs=self.outputs)
        what = f"{' and '.join(self.sides)} first disagree"
        if self.comparison.problem:
            what = f"{self.sides[0]} first fails"
        yield [
            f"{what} at '{instruction.name}'{line}",
            Lines(f"{details}\n{self.comparison}".split("\n")),
        ]
        if self.diagnosis:
            yield from self.diagnosis._sections(top)

    def _data(self, top: int | None) -> Any:
        names = [each.name for each in self.instructions]
        found = {"instructions": names, "outputs": self.outputs, "comparison": self.comparison}
        diagnosis = self.diagnosis.to_json() if self.diagnosis else {"cure": None}
        return self.place.to_json() | found | diagnosis


class _Case(NamedTuple):
    module: Module
    inputs: Inputs
    path: tuple[Call, ...] = ()
    device: int = 0  # whose inputs it has, where it has left the others behind


def bisect(
    module: Source,
    *arguments: Value,
    backend: str | Backend = "xla",
    reference: str | Backend = "builtin",
    rtol: float | None = None,
    atol: float | None = None,
    options: RunOptions | None = None,
    on_test: Callable[[], object] = lambda: None,
) -> Divergence | None:
    """Finds where two backends first differ by more than rounding, or where XLA crashes or refuses
    the module, and then what cures XLA. None means that they agree."""
    judge = Judge(backend, reference, options or RunOptions(), rtol, atol, lambda _: on_test())
    snapshot = as_snapshot(module, with_data=not arguments)
    if len(snapshot.device_arguments or ()) > 1 and not arguments:
        return find_divergence(Trial(judge, snapshot.module, choose_inputs(snapshot)))
    module, arguments = unpack(snapshot, arguments)
    return find_divergence(Trial(judge, module, Inputs([arguments], "snapshot")))


def find_divergence(whole: Trial) -> Divergence | None:
    whole.judge.on_test("running the whole module")
    if not (fault := whole.fault()):
        return None
    whole, fault, notes = with_suspect_first(whole, fault)
    search = _Search(whole, fault)
    case, part = search.smallest()
    of_part = diagnose(part, part.fault() or fault)
    found = diagnose(whole, fault, of_part)
    if found and of_part and not (found.cure and found.cure == of_part.cure):
        if not found.fits(part):  # the part has another fault, which the cut may have made
            search.diagnosis = found
            case, part = search.smallest()
        elif of_part.cure:
            alone = f"{of_part.cure.xla_flags} cures this part, but not the whole module"
            notes += (f"there may be several faults: {alone}",)
    found = found and tried_as_flags(found, whole).noting(*notes)

    judge, comparison = part.judge, part.fault() or fault
    culprits = _working(case.module.entry) or [case.module.entry.root]
    last = next((each for each in culprits[::-1] if _computes(each)), culprits[-1])
    return Divergence(
        place=Place(search.original(last), case.path, case.device),
        instructions=tuple(dict.fromkeys(map(search.original, culprits))),
        snapshot=snapshot_of(case.module, case.inputs, part.expected.results),
        comparison=comparison,
        outputs=tuple(each.path for each in fault.outputs if each.mismatches and each.path),
        sides=(backend_name(judge.backend), backend_name(judge.reference)),
        diagnosis=found,
    )


class _Search:
    def __init__(self, whole: Trial, fault: Comparison) -> None:
        module, options = whole.module, whole.judge.options
        self._judge, self._symptom = whole.judge, symptom(fault)
        self.diagnosis: Diagnosis | None = None  # which each part must fit
        is_faked = options.fake_constants
        work = with_fake_constants(module, options.seed) if is_faked else module.clone()
        # Cutting and inlining keep an instruction's position, so that serves as its identity.
        self._originals = list(module.instructions())
        work.source = SourceText(module.source.file)
        for number, each in enumerate(work.instructions()):
            each.position = number
        self._start, self._assumptions = _Case(work, whole.inputs), assumptions(work)

    def smallest(self) -> tuple[_Case, Trial]:
        case = self._start
        while True:
            case = self.fewest(case, self.earliest(case))
            if (inner := next(filter(self.fails, self.insides(case)), None)) is None:
                return case, Trial(self._judge, case.module, case.inputs)
            case = inner

    def original(self, instruction: Instruction) -> Instruction:
        return (
            instruction if instruction.position is None else self._originals[instruction.position]
        )

    def fails(self, case: _Case) -> bool | None:
        """None for a part that tells nothing: it is unsound, or fails in another way."""
        if not assumptions(case.module) <= self._assumptions:
            return None
        self._judge.on_test(f"running {counted(len(case.module.entry), 'instruction')}")
        trial = Trial(self._judge, case.module, case.inputs)
        try:
            if not (fault := trial.fault()):
                return False
        except HloError:
            return None
        is_same = symptom(fault) == self._symptom
        return (is_same and (not self.diagnosis or self.diagnosis.fits(trial))) or None

    def part(
        self, case: _Case, outputs: Sequence[Instruction], inside: set[Instruction] | None
    ) -> _Case:
        module, inputs = cut(outputs, inside)
        return case._replace(
            module=module, inputs=values_of(inputs, case.inputs, self._judge.options)
        )

    def earliest(self, case: _Case) -> Instruction:
        """An instruction that is wrong though its operands are right."""
        wrong = case.module.entry.root
        tested = indivisible(case.module.entry)  # which cannot be tested by themselves
        suspects = [each for each in _ancestors([wrong]) if each not in tested]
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
        """The same work, on one device, or one level of calls further in."""
        if len(case.inputs.devices) > 1 and not needs_devices(case.module):
            module = on_one_device(case.module.clone())
            for device, arguments in enumerate(case.inputs.devices):
                yield _Case(module, Inputs([arguments], "snapshot"), case.path, device)
        working = _working(case.module.entry)
        callers = list(filter(is_control_flow, working))
        for caller in callers:
            operands = self._operands(case, caller)
            for computation, arguments, iteration in self._calls(caller, operands):
                called = self.original(computation.root).parent or computation
                yield _Case(
                    _alone(computation),
                    arguments,
                    (*case.path, Call(self.original(caller), called, iteration)),
                    case.device,
                )
        flat = case.module.clone()
        calls = {each for each in flat.entry if each.opcode == "call"} - per_device(flat.entry)
        if len(working) > 1 and inline(flat, calls.__contains__):
            yield case._replace(module=flat)

    def _operands(self, case: _Case, caller: Instruction) -> Inputs:
        options = self._judge.options
        if caller not in per_device(case.module.entry) or len(case.inputs.devices) > 1:
            return values_of(caller.operands, case.inputs, options)
        return record(case.module, case.inputs.devices[0], caller, caller.operands, options)[0]

    def _calls(
        self, caller: Instruction, operands: Inputs
    ) -> Iterator[tuple[Computation, Inputs, int | None]]:
        called = caller.called_computations
        if caller.opcode == "conditional":
            for index in {branch_taken(each[0], len(called)) for each in operands.devices}:
                given = [(each[index + 1],) for each in operands.devices]
                yield called[index], operands._replace(devices=given), None
        elif caller.opcode != "while":
            yield called[0], operands, None
        else:
            yield from self._iterations(caller, operands)

    def _iterations(
        self, loop: Instruction, state: Inputs
    ) -> Iterator[tuple[Computation, Inputs, int]]:
        """The iterations whose results differ, each from the reference's own state."""
        judge = self._judge
        rtol = _SUSPECT if judge.rtol is None else judge.rtol
        iteration = 0
        try:
            condition, body = (
                [
                    compile_for_inputs(_alone(computation), state, each, judge.options)
                    for each in (judge.backend, judge.reference)
                ]
                for computation in (loop["condition"], loop["body"])
            )
            while True:
                theirs, goes_on = (list(map(bool, each(state.devices))) for each in condition)
                if theirs != goes_on:
                    yield loop["condition"], state, iteration
                if not all(goes_on):
                    return
                actual, expected = (each(state.devices) for each in body)
                if not compare(actual, expected, rtol=rtol, atol=judge.atol).matches:
                    yield loop["body"], state, iteration
                state = state._replace(devices=[(each,) for each in expected])
                iteration += 1
        except HloError:  # which may be the very crash that is sought
            yield loop["body"], state, iteration
            yield loop["condition"], state, iteration


def _alone(computation: Computation) -> Module:
    return cut([computation.root], inputs=computation.parameters).module


def _is_working(instruction: Instruction) -> bool:
    return instruction.opcode != "parameter" and not is_free(instruction)


def _computes(instruction: Instruction) -> bool:
    """Whether it is more than a mark of how a value is sharded."""
    is_mark = target_of(instruction).annotation or is_exit(instruction)
    return not (is_mark or instruction.opcode in ("tuple", "get-tuple-element"))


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
