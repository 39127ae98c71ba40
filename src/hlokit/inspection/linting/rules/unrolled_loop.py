"""`unrolled-loop`: a Python loop that has put one line into the module hundreds of times."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from hlokit.analysis.costs import parts_of
from hlokit.analysis.folding import unnumbered
from hlokit.analysis.scopes import op_name
from hlokit.analysis.source_lines import own_line
from hlokit.inspection.linting.findings import LintCost, Waste
from hlokit.inspection.linting.subject import Stage, Subject, where
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction

_FEWEST = 100  # repeats
_Repeats = list[tuple[Instruction, Instruction]]  # each with the step that it is in


def obstacle(subject: Subject, reason: str) -> str | None:
    listed = [each._instructions for each in subject.earliest.module.computations]
    if sum(map(len, listed)) < _FEWEST or any(
        e.metadata and own_line(e) for c in listed for e in c
    ):
        return None
    return "the module has no Python lines"


def find(subject: Subject) -> Iterator[Waste]:
    stage = subject.earliest
    total = sum(len(each) * len(visits) for each, visits in stage.model.visits.items())
    for computation in stage.model.visits:
        if computation in stage.model.in_memory and len(computation) >= _FEWEST:
            yield from _loop_in(stage, computation, total)


def _loop_in(stage: Stage, computation: Computation, total: int) -> Iterator[Waste]:
    """Mapping over a tree repeats a line too, but no repeat there needs another."""
    groups = _repeated(computation)
    for group in sorted(groups, key=lambda each: (bool(each[0][1].op.moves), -len(each)))[:20]:
        if (count := _longest_chain(computation, group)) >= _FEWEST:
            cause, advice = "each repeat needs the last", "use lax.scan or lax.fori_loop"
        elif (count := _slices_of_one(group)) >= _FEWEST:
            cause, advice = "each repeat takes a slice of one array", "use jax.vmap or lax.map"
        else:
            continue
        part = group[0][1]
        place = stage.model.visits[part._owner()][0].place(part)
        repeated = sum(_weight(each) for group in groups for _, each in group)
        yield Waste(
            place.source,
            f"{where(place)} is in the module {count:,} times, which slows compiling",
            f"a Python loop ran while JAX traced it, and {cause}",
            f"{advice}, so that the body is compiled once",
            LintCost(
                "compiling",
                min(repeated / total, 1.0),
            ),
            place,
        )
        return


def _weight(each: Instruction) -> int:
    return 1 + sum(map(len, each.called_computations))


def _repeated(computation: Computation) -> list[_Repeats]:
    """Layers that are written once and called from several lines have different stacks."""
    by_text: dict[Hashable, _Repeats] = defaultdict(list)
    for step in computation._instructions:
        for part in parts_of(step):
            if part.metadata and part._operands and part.opcode != "broadcast":
                by_text[part.metadata, part.op].append((step, part))
    by_name: dict[Hashable, list[_Repeats]] = defaultdict(list)
    by_stack: dict[Hashable, _Repeats] = defaultdict(list)
    for group in by_text.values():  # whose scopes may differ, as `layer_0` and `layer_1` do
        by_name[unnumbered(op_name(group[0][1])), group[0][1].op].append(group)
    for key, groups in by_name.items():
        for group in groups if sum(map(len, groups)) >= _FEWEST else ():
            if stack := tuple(group[0][1].stack):
                by_stack[key, stack] += group
    return [group for group in by_stack.values() if len(group) >= _FEWEST]


def _longest_chain(computation: Computation, group: _Repeats) -> int:
    """Of repeats of one shape. A sum over a tree's leaves is a chain too, of scalars."""
    shape, _ = Counter(part.shape for _, part in group).most_common(1)[0]
    held = Counter(step for step, part in group if part.shape is shape)
    if not any(map(_is_state, (part for _, part in group))):
        return 0
    depth: dict[Instruction, int] = {}
    for each in computation._instructions:
        depth[each] = held[each] + max((depth.get(e, 0) for e in each._operands), default=0)
    return max(depth.values())


def _is_state(part: Instruction) -> bool:
    return part.shape.is_tuple or part.shape.rank > 0 or part.opcode not in ("add", "and", "or")


def _slices_of_one(group: _Repeats) -> int:
    if not group[0][1].op.reads_part:
        return 0
    sources = Counter(max(step.operands, key=lambda e: e.shape.size) for step, _ in group)
    return max(sources.values())
