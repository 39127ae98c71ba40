"""`stats`: what one run of a module costs, and where."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from hlokit.analysis.chips import chip_for
from hlokit.analysis.cost_model import Cost as Cost
from hlokit.analysis.cost_model import CostModel, speeds_of
from hlokit.analysis.costs import only_marks, unpadded_size
from hlokit.analysis.dataflow import leaves_of
from hlokit.analysis.least_time import LeastTime
from hlokit.analysis.memory import DEVICE, MemoryPlan, plan_memory
from hlokit.analysis.place import Place
from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.analysis.visits import Visit
from hlokit.errors import HloError, shorten
from hlokit.formats.sources import Source, as_module
from hlokit.formats.text.shape_printer import format_shape
from hlokit.inspection.least_stats import LeastStats
from hlokit.inspection.measured_costs import MeasuredStats, measured_stats
from hlokit.inspection.rankings import Ranked, place_cells, place_json, ranking
from hlokit.inspection.unverified import unverified
from hlokit.ir.gaps import is_gap
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame
from hlokit.ir.shape import ProgramShape, Shape
from hlokit.reports import Lines, Report, Section, Table, styled
from hlokit.units import counted, format_bytes, format_count


@dataclass(frozen=True, repr=False)
class Stats(Report):
    """What one run costs one device. Rankings have the greatest first."""

    signature: ProgramShape
    opcodes: Mapping[str, int]  # as written, in every computation
    flops: int
    transcendentals: int
    bytes_moved: int
    peak_memory: int
    peak_instruction: Instruction
    collectives: Mapping[Instruction, int]  # bytes, over all executions
    largest_arrays: tuple[tuple[Instruction, Shape], ...]
    costs: Mapping[Instruction, Cost]  # of all that runs; a caller's includes what it calls
    costliest: tuple[Instruction, ...]  # a fusion as one; calls and loops by what is in them
    lines: Mapping[Frame, Cost]
    trip_counts: Mapping[Instruction, int | None]  # a loop with None counts as going round once
    uncounted: Mapping[str, int]  # custom-call targets and opcodes whose FLOPs are unknown
    peak_basis: str = "estimate"  # or "buffer assignment"
    measured: MeasuredStats | None = None  # where the module ran in the profile that it is from
    least: LeastStats | None = None  # where a chip is given, or the dump names one
    _model: CostModel = field(kw_only=True, compare=False)
    _plan: MemoryPlan = field(kw_only=True, compare=False)
    _by: str = field(kw_only=True)
    _depth: int | None = field(kw_only=True)

    @property
    def least_seconds(self) -> float | None:
        """A lower bound on the time of one run, if the chip is known."""
        return self.least.seconds if self.least else None

    @property
    def bound(self) -> str | None:
        """What sets that time: "compute", "memory" or "communication"."""
        return self.least.bound if self.least else None

    def by_scope(self, depth: int | None = None) -> Mapping[str, Cost]:
        """The costs by named scope, such as `Model/Block_0`, cut to `depth` names if given.

        No cost is in two scopes. What is outside every scope is under "".
        """
        return self._model.summed(lambda visit, each: "/".join(visit.scope(each).names[:depth]))

    def _visited(self, instructions: Iterable[Instruction]) -> Iterator[tuple[Visit, Instruction]]:
        return ((visit, e) for e in instructions for visit in self._model.visits[e._owner()])

    def _places(self, top: int | None) -> tuple[list[Ranked], int]:
        """The costliest, and how many there are in all."""
        if self.measured:
            places = self.measured._places()
            return places[:top], len(places)
        model, once = self._model, self._model.once
        found = sorted(self._visited(self.costliest), key=lambda e: -e[0].weight * once[e[1]][3])
        return [Ranked(v.place(e), model.cost(e, v)) for v, e in found[:top]], len(found)

    def _sums(self, by: str) -> list[Ranked]:
        costs: Mapping[Any, Cost] = self.lines if by == "line" else self.by_scope(self._depth)
        if not self.measured:
            return [Ranked(*each) for each in costs.items()]
        timed = self.measured.lines if by == "line" else self.measured.by_scope(self._depth)
        return [Ranked(k, costs.get(k, Cost(0, 0, 0, 0, 0)), cost) for k, cost in timed.items()]

    def _loops(self) -> list[tuple[Place, int | None]]:
        loops = [
            (v.place(each), self.trip_counts[each]) for v, each in self._visited(self.trip_counts)
        ]
        return sorted(loops, key=lambda pair: -(pair[1] or 0))

    def _exchanges(self) -> list[tuple[Place, int, int]]:
        """With their runs and their bytes."""
        sizes = self._model.exchanged
        rows = [(v.place(e), v.runs, v.runs * sizes[e]) for v, e in self._visited(self.collectives)]
        return sorted(rows, key=lambda row: -row[2])

    def _exchanges_by_opcode(self) -> list[tuple[str, int, int]]:
        runs, sizes = Counter[str](), Counter[str]()
        for each, size in self.collectives.items():
            runs[each.opcode] += self.costs[each].executions
            sizes[each.opcode] += size
        return [(opcode, runs[opcode], size) for opcode, size in sizes.most_common()]

    def _arrays(self) -> Iterator[tuple[Place, Shape]]:
        visits = self._model.visits
        return ((v.place(e), shape) for e, shape in self.largest_arrays for v in visits[e._owner()])

    def _data(self, top: int | None) -> Any:
        module = self._model.module
        data = {
            "module": module.name,
            "parameters": list(map(format_shape, self.signature.parameters)),
            "result": format_shape(self.signature.result),
            "computation_count": len(module.computations),
            "instruction_count": sum(self.opcodes.values()),
            "opcodes": self.opcodes,
            "flops": self.flops,
            "transcendentals": self.transcendentals,
            "bytes_moved": self.bytes_moved,
            "peak_memory": self.peak_memory,
            "peak_basis": self.peak_basis,
            "peak_instruction": self.peak_instruction.name,
            "loops": [{**place_json(place), "trip_count": n} for place, n in self._loops()[:top]],
            "uncounted": self.uncounted,
            "collective_totals": [
                {"opcode": opcode, "runs": runs, "bytes": size}
                for opcode, runs, size in self._exchanges_by_opcode()
            ],
            "collectives": [
                {**place_json(place), "runs": runs, "bytes": size}
                for place, runs, size in self._exchanges()[:top]
            ],
            "largest_arrays": [
                {**place_json(place, shape), "bytes": unpadded_size(shape)}
                for place, shape in islice(self._arrays(), top)
            ],
            "costliest": self._places(top)[0],
            "lines": self._sums("line")[:top],
            "measured": self.measured and self.measured._totals(),
        }
        if self.least:
            data |= self.least._data(top)
        return data | {"scopes": self._sums("scope")[:top]} if self._by == "scope" else data

    def _summary(self) -> Iterator[tuple[str, str]]:
        module, (parameters, result) = self._model.module, self.signature[:2]
        yield "module", module.name
        given = shorten(", ".join(map(str, parameters)), 160)
        yield "signature", f"({given}) -> {shorten(str(result), 160)}"
        computations = counted(len(module.computations), "computation")
        yield "instructions", f"{sum(self.opcodes.values()):,} in {computations}"
        yield "FLOPs", format_count(self.flops)
        yield "transcendentals", format_count(self.transcendentals)
        yield "bytes moved", format_bytes(self.bytes_moved)
        about = "about " if self.peak_basis == "estimate" else ""
        yield (
            "peak memory",
            f"{about}{format_bytes(self.peak_memory)}, at {self.peak_instruction.name}",
        )
        if is_whole(module):
            yield "not partitioned", "so these figures are for all devices together"
        if self.measured:
            yield from self.measured._summary()
        if self.least:
            yield from self.least._summary()
        if unknown := [each.name for each, count in self.trip_counts.items() if count is None]:
            yield "counted once", f"loops of unknown length: {shorten(', '.join(unknown))}"
        if self.uncounted:
            yield "FLOPs unknown", shorten(", ".join(self.uncounted))

    def _sections(self, top: int | None) -> Iterator[Section]:
        yield Table((), list(self._summary()))
        opcodes = ", ".join(f"{opcode}:{count}" for opcode, count in self.opcodes.items())
        lines = textwrap.wrap(opcodes, 98, break_on_hyphens=False)
        yield Lines([styled("Opcodes", "bold"), *(f"  {e.replace(':', ' ')}" for e in lines)])

        def table(title: str, figures: list[str], rows: Iterable[Any], total: int) -> list[Table]:
            headings, shown = [*figures, "instruction", ""], list(islice(rows, top))
            return (
                [Table(headings, shown, range(len(figures)), title, 0, total, True)]
                if total
                else []
            )

        loops = [(f"{n:,}", *place_cells(place)) for place, n in self._loops() if n is not None]
        yield from table("Loops", ["trips"], loops, len(loops))
        if totals := [(format_bytes(b), f"{n:,}", op) for op, n, b in self._exchanges_by_opcode()]:
            yield Table(["bytes", "runs", "opcode"], totals, [0, 1], "Collectives")
        exchanges, visits = self._exchanges(), self._model.visits
        sent = ((format_bytes(size), f"{n:,}", *place_cells(place)) for place, n, size in exchanges)
        yield from table("Largest collectives", ["bytes", "runs"], sent, len(exchanges))
        made = ((format_bytes(unpadded_size(e[1])), *place_cells(*e)) for e in self._arrays())
        yield from table(
            "Largest arrays",
            ["bytes"],
            made,
            sum(len(visits[e._owner()]) for e, _ in self.largest_arrays),
        )
        yield from ranking(*self._places(top))
        sums = self._sums(self._by)
        yield from ranking(sums[:top], len(sums))
        if self.least:
            yield from self.least._tables(top)


def stats(
    module: Source,
    *,
    by: Literal["line", "scope"] = "line",
    depth: int | None = None,
    chip: str | None = None,
) -> Stats:
    """Counts the work and memory of one run, without running the module.

    A conditional counts as its costliest branch. `by` and `depth` choose the sums that the report
    shows: by Python line, or by the outermost `depth` names of scopes. With a `chip`, such
    as "h100", it also gives the least time that the run can take there.
    """
    if by not in ("line", "scope"):
        raise HloError(f"by is 'line' or 'scope', not {by!r}")
    module = as_module(module)
    known = chip_for(module, chip)
    with unverified(module):
        plan, model = plan_memory(module), CostModel(module, known and speeds_of(known))
        measured = measured_stats(model)
        costs = model.costs
        steps = [
            e
            for each in reversed(model.visits)
            if each in model.in_memory
            for e in each._instructions
        ]
        working = [each for each in steps if not (each.op.free or is_gap(each) or only_marks(each))]
        sent = {e: costs[e].executions * size for e, size in model.exchanged.items() if e in costs}
        unknown = (each for each in costs if each in model.unknown)
        has_lines = any(each.metadata for each in costs)
        lines = model.summed(Visit.line) if has_lines else {}
        return Stats(
            module.entry.program_shape,
            _most_first(e.op.opcode for each in module.computations for e in each._instructions),
            *model.total[:3],
            plan.totals[DEVICE],
            plan.ranges.schedule[plan.fullest_step()],
            dict(sorted(sent.items(), key=lambda pair: -pair[1])),
            _largest(
                [
                    *module.entry.parameters,
                    *(e for e in steps if e.op.opcode == "constant"),
                    *working,
                ]
            ),
            costs,
            tuple(sorted(working, key=lambda each: -costs[each].share)),
            {line: cost for line, cost in lines.items() if line},
            {loop: n for loop, n in model.executions.trip_counts.items() if loop in costs},
            _most_first(e.attributes.get("custom_call_target", e.opcode) for e in unknown),
            plan.basis,
            measured,
            known and LeastStats(LeastTime(model, known), measured, by, depth),
            _model=model,
            _plan=plan,
            _by=by,
            _depth=depth,
        )


def _most_first(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def _largest(makers: list[Instruction]) -> tuple[tuple[Instruction, Shape], ...]:
    """Each array where it is made, and not again where it is handed on."""
    makers.sort(key=lambda each: each.shape.is_tuple)
    arrays = [(e, leaf) for e in makers for leaf in leaves_of(e.shape).values() if leaf.is_array]
    return tuple(sorted(arrays, key=lambda pair: -unpadded_size(pair[1])))
