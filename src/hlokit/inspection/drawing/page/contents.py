"""What the page knows of a module, as JSON. `scripts/model.js` reads it."""

from __future__ import annotations

import functools
from typing import Any

from hlokit.analysis.place import Place
from hlokit.analysis.scopes import op_name
from hlokit.analysis.source_lines import short_line
from hlokit.analysis.visits import Visit, all_visits
from hlokit.errors import printable_lines, shorten
from hlokit.formats.text.instruction_printer import InstructionPrinter
from hlokit.formats.text.print_options import PrintOptions
from hlokit.inspection.drawing.captions import action, fitted, is_trivial
from hlokit.inspection.drawing.coloring import Coloring, Mark, way_to
from hlokit.inspection.drawing.colorings import describe_cost
from hlokit.inspection.drawing.overview.grouping import Overview
from hlokit.inspection.drawing.overview.groups import Box, Group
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
        self._paths: dict[tuple[Instruction, ...], int] = {}
        self._shared = _shared(module)

    def string(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def strings(self) -> list[str]:
        """All that have been numbered so far."""
        return list(map(printable_lines, self._strings))

    def place(self, place: Place) -> tuple[int, int]:
        """The numbers of its instruction and of its path."""
        return self._way(way_to(place))

    def _way(self, way: tuple[Instruction, ...]) -> tuple[int, int]:
        return self.numbers[way[-1]], self._paths.setdefault(way[:-1], len(self._paths))

    def paths(self) -> list[list[int]]:
        """The callers of all that have been numbered so far."""
        return [[self.numbers[caller] for caller in each] for each in self._paths]

    def computations(self) -> list[list[Any]]:
        return [
            [
                e.name,
                len(e),
                self.numbers[e.root] if len(e) else None,
                is_trivial(e),
                e in self._shared,
            ]
            for e in self._computations
        ]

    def instructions(self) -> list[tuple[Any, ...]]:
        """As tuples of numbers and strings, which the garbage collector need not search."""
        options = PrintOptions(
            print_metadata=False, print_percent=False, syntax_sugar_async_ops=False
        )
        texts = InstructionPrinter(options).lines(self._instructions)
        number, string = self.numbers.__getitem__, self.string
        shape = functools.cache(lambda each: string(fitted(str(each))))
        return [
            (
                *(each.name, string(action(each)), shape(each.shape)),
                shorten(text, _LONGEST_TEXT),
                tuple(map(number, each.operands)),
                tuple(map(number, each.control_predecessors)),
                tuple((role, number(called)) for role, called in _roles(each)),
                string(op_name(each)),
            )
            for each, text in zip(self._instructions, texts)
        ]

    def visits(self) -> list[list[Any]]:
        """Each has its computation, the visits that its calls lead to, and the scope, the line and
        the stack of each instruction. The first is the entry's."""
        if not any(each.metadata for each in self._instructions):
            return []
        reached = all_visits(self._module)
        visits = [each for listed in reached.values() for each in listed]
        visits += (Visit(each) for each in self._computations if each not in reached)
        numbers, string = self.numbers, self.string
        numbers |= {each: at for at, each in enumerate(visits)}
        scope = functools.cache(lambda found: string(str(found)))
        line = functools.cache(lambda found: string(short_line(found) if found else ""))
        stack = functools.cache(lambda found: string("\n".join(map(str, found))))
        return [
            [
                numbers[visit.computation],
                [[numbers[caller], numbers[inner]] for (caller, _), inner in visit.inner.items()],
                [scope(visit.scope(each)) for each in visit.computation],
                [line(visit.line(each)) for each in visit.computation],
                [stack(visit.frames.stack_of(each)) for each in visit.computation],
            ]
            for visit in visits
        ]

    def coloring(self, coloring: Coloring) -> dict[str, Any]:
        """`ways` has the marks in shared computations, where they differ from caller to caller."""
        shades = {color: at for at, color in enumerate(coloring.legend.values())}

        @functools.cache
        def written(mark: Mark) -> tuple[int, int]:
            return shades.get(mark.color, -1), self.string(mark.note)

        marks = [written(coloring.mark(each)) for each in self._instructions]
        return {
            "name": coloring.name,
            "title": coloring.title,
            "remark": printable_lines(coloring.remark),
            "singlesOut": coloring.singles_out,
            "legend": list(coloring.legend.items()),
            "shades": [shade for shade, _ in marks],
            "notes": [note for _, note in marks] if coloring.findings else [],
            "ways": [
                (*self._way(way), *written(mark))
                for way, mark in (coloring.ways or {}).items()
                if way[-1].parent in self._shared
            ],
            "findings": [
                {
                    "rule": each.rule,
                    "text": printable_lines(each.message),
                    "place": each.place and self.place(each.place),
                    "details": printable_lines("\n".join(each.notes)),
                    "figure": each.figure,
                    "where": printable_lines(each.where),
                    "under": printable_lines(each.group),
                }
                for each in coloring.findings
            ],
        }

    def overview(self, overview: Overview, colorings: list[Coloring]) -> dict[str, Any]:
        """A box is an instruction's number, or the complement of a group's."""
        groups = {each: at for at, each in enumerate(overview.root.walk())}
        outers = {inner: outer for outer in groups for inner in outer.groups}
        numbers = self.numbers

        def box(each: Box) -> int:
            return ~groups[each] if isinstance(each, Group) else numbers[each]

        rows = [
            {
                "name": printable_lines(each.name),
                "kind": each.kind,
                "mark": each.mark(outers.get(each, each)),
                "times": each.times,
                "shape": fitted(str(each.shape or "")),
                "size": each.size,
                "cost": describe_cost(each.cost._replace(executions=each.runs)),
                "measures": {e.name: each.measure(e) for e in colorings},
                "children": list(map(box, each.children)),
                "edges": each.edges,
                "minorEdges": each.minor_edges,
                "entries": [(box(far), at, drawn) for (far, at), drawn in each.entries.items()],
                "exits": [(box(far), at, drawn) for (far, at), drawn in each.exits.items()],
            }
            for each in groups
        ]
        return {
            "groups": rows,
            "opening": [groups[each] for each in overview.opening()],
            "standIns": [(numbers[each], numbers[e]) for each, e in overview.stand_ins.items()],
            "remark": overview.remark,
        }


def _shared(module: Module) -> set[Computation]:
    """Those that more than one chain of calls leads to."""
    callers, found = module.call_graph(), set[Computation]()
    for each in reversed(module.post_order()):
        own = callers.get(each, ())
        if len(own) > 1 or any(caller.parent in found for caller in own):
            found.add(each)
    return found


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
