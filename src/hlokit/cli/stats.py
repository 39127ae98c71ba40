"""`hlo stats`."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import click

from hlokit.cli.columns import show_table
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import echo, echo_json
from hlokit.errors import shorten
from hlokit.formats.text.shape_printer import format_shape
from hlokit.inspection.measured_costs import MeasuredCost, MeasuredStats
from hlokit.inspection.statistics import Cost, Stats, stats
from hlokit.ir.instruction import Instruction
from hlokit.ir.layout import byte_size
from hlokit.ir.module import Module
from hlokit.units import counted, format_bytes, format_count, format_seconds, format_share

_Row = dict[str, Any]
_COST_HEADINGS = ("share", "FLOPs", "bytes moved")
_TIME_HEADINGS = ("share", "time", "FLOP/s", "bytes/s")
_MEASURED = ("runs", "devices", "seconds", "unplaced_seconds")
_RATES = ("seconds", "flops_per_second", "bytes_per_second")


@click.command()
@click.argument("file")
@click.option(
    "--top",
    type=click.IntRange(min=0),
    default=10,
    show_default=True,
    metavar="N",
    help="Rows of each ranking; 0 for all.",
)
@click.option(
    "--by",
    type=click.Choice(["line", "scope"]),
    default="line",
    show_default=True,
    help="Sum the costs by Python line, or by named scope such as a layer.",
)
@click.option(
    "--depth",
    type=click.IntRange(min=1),
    metavar="N",
    help="With --by scope: sum by the outermost N names.",
)
@click.option("--json", "as_json", is_flag=True, help="Print exact figures as JSON.")
@reading_options
def command(
    file: str, top: int, by: str, depth: int | None, as_json: bool, reading: Reading
) -> None:
    """Count a module's FLOPs, bytes and memory, and find where they go.

    For a profile, the rankings go by measured time, and give FLOP/s and bytes/s.
    """
    if depth and by != "scope":
        raise click.UsageError("--depth needs --by scope")
    module = reading.module(file)
    found = stats(module)
    report = _report(module, found, top or None)
    if by == "scope":
        timed = found.measured.by_scope(depth) if found.measured else {}
        scopes = _ranking(found, found.by_scope(depth), timed, top or None)
        report["scopes"] = [{"scope": name, **figures} for name, figures in scopes]
    if as_json:
        echo_json(report)
    else:
        echo("\n\n".join(_sections(report, found, top or None)))


def _report(module: Module, found: Stats, top: int | None) -> _Row:
    costs, measured = found.costs, found.measured
    timed, timed_lines = (measured.instructions, measured.lines) if measured else ({}, {})
    costliest = costs if measured else {each: costs[each] for each in found.costliest[:top]}
    executions: Counter[str] = Counter()
    exchanged: Counter[str] = Counter()
    for each, size in found.collectives.items():
        executions[each.opcode] += costs[each].executions
        exchanged[each.opcode] += size
    return {
        "module": module.name,
        "parameters": list(map(format_shape, found.signature.parameters)),
        "result": format_shape(found.signature.result),
        "computations": len(module.computations),
        "instructions": sum(found.opcodes.values()),
        "opcodes": found.opcodes,
        "flops": found.flops,
        "transcendentals": found.transcendentals,
        "bytes_moved": found.bytes_moved,
        "peak_memory": found.peak_memory,
        "peak_basis": found.peak_basis,
        "peak_instruction": found.peak_instruction.name,
        "loops": [{**_about(each), "trip_count": n} for each, n in found.trip_counts.items()],
        "uncounted": found.uncounted,
        "collective_totals": [
            {"opcode": opcode, "executions": executions[opcode], "bytes": size}
            for opcode, size in exchanged.most_common()
        ],
        "collectives": [
            {**_about(each), "executions": costs[each].executions, "bytes": size}
            for each, size in islice(found.collectives.items(), top)
        ],
        "largest_arrays": [
            {**_about(each), "shape": str(shape), "bytes": byte_size(shape, padded=False)}
            for each, shape in found.largest_arrays[:top]
        ],
        "costliest": [
            {**_about(each), **figures} for each, figures in _ranking(found, costliest, timed, top)
        ],
        "lines": [
            {"file": frame.file, "line": frame.line, "function": frame.function, **figures}
            for frame, figures in _ranking(found, found.lines, timed_lines, top)
        ],
        "measured": measured and {name: getattr(measured, name) for name in _MEASURED},
    }


def _ranking(
    found: Stats,
    costs: Mapping[Any, Cost],
    timed: Mapping[Any, MeasuredCost],
    top: int | None,
) -> list[tuple[Any, _Row]]:
    if found.measured is None:
        return [(key, cost._asdict()) for key, cost in islice(costs.items(), top)]
    total = sum(each.seconds for each in found.measured.instructions.values()) or 1
    return [
        (
            key,
            costs.get(key, Cost(0, 0, 0, 0, 0))._asdict()
            | {name: getattr(cost, name) for name in _RATES}
            | {"time_share": cost.seconds / total, "measured_executions": cost.executions},
        )
        for key, cost in islice(timed.items(), top)
    ]


def _about(instruction: Instruction) -> _Row:
    return {
        "name": instruction.name,
        "opcode": instruction.opcode,
        "shape": str(instruction.shape),
        "source": next(map(str, instruction.stack), None),
    }


def _sections(report: _Row, found: Stats, top: int | None) -> Iterator[str]:
    parameters = ", ".join(map(str, found.signature.parameters))
    counts = f"{report['instructions']:,} in {report['computations']:,} computations"
    about = "about " if found.peak_basis == "estimate" else ""
    summary = [
        ("module", report["module"]),
        (
            "signature",
            f"({shorten(parameters, 160)}) -> {shorten(str(found.signature.result), 160)}",
        ),
        ("instructions", counts),
        ("FLOPs", format_count(found.flops)),
        ("transcendentals", format_count(found.transcendentals)),
        ("bytes moved", format_bytes(found.bytes_moved)),
        (
            "peak memory",
            f"{about}{format_bytes(found.peak_memory)}, at {report['peak_instruction']}",
        ),
    ]
    if found.measured:
        summary += _measured(found.measured)
    if unknown := [each.name for each, count in found.trip_counts.items() if count is None]:
        summary.append(("counted once", f"loops of unknown length: {shorten(', '.join(unknown))}"))
    if found.uncounted:
        summary.append(("FLOPs unknown", shorten(", ".join(found.uncounted))))
    yield show_table(summary)
    opcodes = ", ".join(f"{opcode}:{count}" for opcode, count in found.opcodes.items())
    wrapped = textwrap.fill(opcodes, 98, break_on_hyphens=False).replace(":", " ")
    yield f"Opcodes\n{textwrap.indent(wrapped, '  ')}"

    loops = [row for row in report["loops"] if row["trip_count"] is not None]
    loops.sort(key=lambda row: -row["trip_count"])
    rank, figures = ("Slowest", _TIME_HEADINGS) if found.measured else ("Costliest", _COST_HEADINGS)
    tables: dict[tuple[str, ...], list[tuple[str, ...]]] = {
        ("Loops", "trips", "instruction", ""): [
            (f"{row['trip_count']:,}", row["name"], row["source"] or "") for row in loops[:top]
        ],
        ("Collectives", "bytes", "runs", "opcode"): [
            (format_bytes(row["bytes"]), f"{row['executions']:,}", row["opcode"])
            for row in report["collective_totals"]
        ],
        ("Largest collectives", "bytes", "runs", "instruction", ""): [
            (format_bytes(row["bytes"]), f"{row['executions']:,}", *_instruction(row))
            for row in report["collectives"]
        ],
        ("Largest arrays", "bytes", "instruction", ""): [
            (format_bytes(row["bytes"]), *_instruction(row)) for row in report["largest_arrays"]
        ],
        (f"{rank} instructions", *figures, "runs", "instruction", ""): [
            (
                *_cost(row),
                f"{round(row.get('measured_executions', row['executions']), 1):,}",
                *_instruction(row),
            )
            for row in report["costliest"]
        ],
        (f"{rank} source lines", *figures, "line", ""): [
            (*_cost(row), f"{row['file']}:{row['line']}", row["function"])
            for row in report["lines"]
            if "scopes" not in report
        ],
        (f"{rank} scopes", *figures, "scope"): [
            (*_cost(row), row["scope"] or "(no scope)") for row in report.get("scopes", ())
        ],
    }
    for (title, *headings), rows in tables.items():
        if rows:
            yield f"{title}\n{show_table([headings, *rows], indent=2)}"


def _instruction(row: _Row) -> tuple[str, str]:
    return f"{row['name']} = {shorten(row['shape'], 40)} {row['opcode']}", row["source"] or ""


def _measured(measured: MeasuredStats) -> Iterator[tuple[str, str]]:
    runs = counted(round(measured.runs) or 1, "run")
    devices = f" on each of {measured.devices} devices" * (measured.devices > 1)
    yield "measured", f"{format_seconds(measured.seconds)} a run, the mean of {runs}{devices}"
    if measured.unplaced_seconds:
        yield "not placed", f"{format_seconds(measured.unplaced_seconds)} names no instruction"


def _cost(row: _Row) -> tuple[str, ...]:
    if "seconds" in row:
        flops, moved = round(row["flops_per_second"]), row["bytes_per_second"]
        rates = format_count(flops) if flops else "-", format_bytes(moved) if moved else "-"
        return f"{format_share(row['time_share']):>5}", format_seconds(row["seconds"]), *rates
    share = f"{format_share(row['share']):>5}"
    return share, format_count(row["flops"]), format_bytes(row["bytes_moved"])
