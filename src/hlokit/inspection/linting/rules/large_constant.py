"""`large-constant`: a captured array, and work on one that XLA does while compiling."""

from __future__ import annotations

from collections.abc import Iterator

from hlokit.analysis.costs import data_bytes
from hlokit.analysis.visits import Visit
from hlokit.inspection.linting.copies import first_reader
from hlokit.inspection.linting.findings import LintCost, Waste
from hlokit.inspection.linting.subject import Stage, Subject, array_of, where
from hlokit.ir.gaps import is_gap
from hlokit.ir.instruction import Instruction

_LARGE, _WORTH_FOLDING = 1 << 20, 16 << 10  # bytes
_MUCH_WORK = (
    250_000  # applications of a reducer, which take XLA's evaluator a good part of a second
)
_CHEAPER = 20  # how much less a plain operation takes it than an application


def find(subject: Subject) -> Iterator[Waste]:
    stage = subject.earliest
    constants = [e for e in stage.by_opcode.get("constant", ()) if data_bytes(e) >= _WORTH_FOLDING]
    for constant in (each for each in constants if not is_gap(each)):
        visit = stage.model.visits[constant._owner()][0]
        place, size = visit.place(constant), data_bytes(constant)
        blamed = first_reader(place) or place
        cause = f"{where(blamed)} uses an array from outside the function, so the module holds it"
        message, flops = f"{array_of(constant)} is a constant, which slows compiling", 0
        work = {} if stage.module["is_scheduled"] else _folded(stage, visit, constant)
        if sum(work.values()) >= _MUCH_WORK:
            slowest = max(work, key=work.__getitem__)
            blamed, flops = visit.place(slowest), sum(stage.model.once[e][0] for e in work)
            message = f"XLA works on the constant {array_of(constant)} while compiling"
            cause = f"all that {where(blamed)} reads is constant, so XLA folds its {slowest.opcode}"
        elif size < _LARGE:
            continue
        cost = LintCost("compiling", bytes=size, flops=flops)
        key = blamed.source or bool(flops)
        yield Waste(key, message, cause, "pass the array as an argument", cost, place, blamed)


def _folded(stage: Stage, visit: Visit, constant: Instruction) -> dict[Instruction, int]:
    """What depends on it and on no parameter, each with its work."""
    fixed, work = set[Instruction](), dict[Instruction, int]()
    for each in visit.computation._instructions:
        if each.opcode == "parameter" or each.has_side_effect or each.op.collective:
            continue
        if each.opcode in ("while", "custom-call") or not fixed.issuperset(each._operands):
            continue
        fixed.add(each)
        if each.opcode != "broadcast" and any(e is constant or e in work for e in each._operands):
            count = sum(stage.model.once[each][:2])
            work[each] = count if _applies(each) else count // _CHEAPER
    return work


def _applies(each: Instruction) -> bool:
    inner = (e for called in each.called_computations for e in called._instructions)
    return any(e.op.applications for e in (each, *inner))
