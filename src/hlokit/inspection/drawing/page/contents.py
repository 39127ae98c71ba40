"""What the page knows of a module, as JSON. `scripts/model.js` reads it."""

from __future__ import annotations

import functools
from typing import Any

from hlokit.analysis.scopes import op_name
from hlokit.analysis.source_lines import OuterFrames, short_line
from hlokit.analysis.visits import all_visits
from hlokit.errors import printable_lines, shorten
from hlokit.formats.text.instruction_printer import InstructionPrinter
from hlokit.formats.text.print_options import PrintOptions
from hlokit.inspection.drawing.captions import action, fitted, is_trivial
from hlokit.inspection.drawing.colorings import Coloring, describe_cost
from hlokit.inspection.drawing.overview.grouping import Overview
from hlokit.inspection.drawing.overview.groups import Group
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module

_LONGEST_TEXT = 50_000  # a kernel's code may stand in a backend config


class Contents:
    """Instructions, computations and repeated strings are known by their numbers."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._computations = list(dict.fromkeys([module.entry, *reversed(module.post_order())]))
        self._instructions = [e for each in self._computations for e in each.instructions]
        self.numbers: dict[object, int] = {e: at for at, e in enumerate(self._instructions)}
        self.numbers |= {each: at for at, each in enumerate(self._computations)}
        self._strings: dict[str, int] = {}

    def string(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def strings(self) -> list[str]:
        """All that have been numbered so far."""
        return list(map(printable_lines, self._strings))

    def computations(self) -> list[list[Any]]:
        return [
            [each.name, len(each), self.numbers[each.root] if len(each) else None, is_trivial(each)]
            for each in self._computations
        ]

    def instructions(self) -> list[tuple[Any, ...]]:
        """As tuples of numbers and strings, which the garbage collector need not search."""
        options = PrintOptions(
            print_metadata=False, print_percent=False, syntax_sugar_async_ops=False
        )
        texts = InstructionPrinter(options).lines(self._instructions)
        number, string = self.numbers.__getitem__, self.string
        shape = functools.cache(lambda each: string(fitted(str(each))))
        origins: dict[object, list[int]] = {}
        rows = []
        for each, text in zip(self._instructions, texts):
            if each.metadata not in origins:
                stack = "\n".join(map(str, OuterFrames().stack_of(each)))
                origins[each.metadata] = [string(op_name(each)), string(stack)]
            rows.append(
                (
                    *(each.name, string(action(each)), shape(each.shape)),
                    shorten(text, _LONGEST_TEXT),
                    tuple(map(number, each.operands)),
                    tuple(map(number, each.control_predecessors)),
                    tuple((role, number(called)) for role, called in _roles(each)),
                    *origins[each.metadata],
                )
            )
        return rows

    def visits(self) -> list[list[Any]]:
        """Each has its computation, the visits that its calls lead to, and the scope and the line
        of each instruction. The first is the entry's."""
        if not any(each.metadata for each in self._instructions):
            return []
        visits = [each for listed in all_visits(self._module).values() for each in listed]
        numbers, string = self.numbers, self.string
        numbers |= {each: at for at, each in enumerate(visits)}
        scope = functools.cache(lambda found: string(str(found)))
        line = functools.cache(lambda found: string(short_line(found) if found else ""))
        return [
            [
                numbers[visit.computation],
                [[numbers[caller], numbers[inner]] for (caller, _), inner in visit.inner.items()],
                [scope(visit.scope(each)) for each in visit.computation],
                [line(visit.line(each)) for each in visit.computation],
            ]
            for visit in visits
        ]

    def coloring(self, coloring: Coloring) -> dict[str, Any]:
        numbers, shades = self.numbers, {c: at for at, c in enumerate(coloring.legend.values())}
        colors, notes = coloring.colors, coloring.notes
        return {
            "name": coloring.name,
            "title": coloring.title,
            "marks": coloring.marks,
            "legend": list(coloring.legend.items()),
            "shades": [shades[colors[e]] if e in colors else -1 for e in self._instructions],
            "notes": [self.string(notes.get(e, "")) for e in self._instructions] if notes else [],
            "findings": [
                {
                    "text": printable_lines(each.text),
                    "instruction": numbers.get(each.instruction),
                    "figure": each.figure,
                    "callers": [numbers[caller] for caller in each.callers],
                    "details": printable_lines(each.details),
                }
                for each in coloring.findings
            ],
        }

    def overview(self, overview: Overview, colorings: list[Coloring]) -> dict[str, Any]:
        """A child is an instruction's number, or the complement of a group's."""
        groups = {each: at for at, each in enumerate(overview.root.walk())}
        outers = {inner: outer for outer in groups for inner in outer.groups}
        summed = [each for each in colorings if each.shares is not None]
        rows = [
            {
                "name": printable_lines(each.name),
                "kind": each.kind,
                "mark": each.mark(outers.get(each, each)),
                "times": each.times,
                "shape": fitted(str(each.shape or "")),
                "size": each.size,
                "cost": describe_cost(each.cost._replace(executions=each.runs)),
                "shares": {e.name: each.share(e) for e in summed},
                "children": [
                    ~groups[e] if isinstance(e, Group) else self.numbers[e] for e in each.children
                ],
                "edges": each.edges,
                "minorEdges": each.minor_edges,
            }
            for each in groups
        ]
        opening = [groups[each] for each in overview.opening()]
        return {"groups": rows, "opening": opening, "remark": overview.remark}


def _roles(caller: Instruction) -> list[tuple[str, Computation]]:
    """What it calls, with the one that a double click should open first."""
    if not caller.op.calls:
        return []
    roles = []
    for attribute in caller.op.calls:
        called = caller.attributes.get(attribute.name, ())
        if isinstance(called, Computation):
            roles.append((attribute.name, called))
        else:
            roles += ((f"{attribute.name.split('_')[0]} {at}", e) for at, e in enumerate(called))
    return sorted(roles, key=lambda pair: pair[0] != "body")
