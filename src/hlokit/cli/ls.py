"""`hlo ls`."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from hlokit.cli.columns import show_table
from hlokit.cli.inputs import Reading, reading_options
from hlokit.cli.output import echo, echo_json, wrapped
from hlokit.errors import shorten
from hlokit.formats.dumps.names import AFTER, BEFORE
from hlokit.inspection.listing import ListedCompilation, ListedProgram, list_programs
from hlokit.units import counted, format_bytes, format_count, format_seconds

_ORDERS = {
    "flops": "flops",
    "memory": "peak_bytes",
    "instructions": "instructions",
    "compilations": "compilations",
    "calls": "calls",
    "time": "seconds",
}
_ALIASES = {"peak": "memory", "module": "name", **{key: name for name, key in _ORDERS.items()}}
_SHORT_STAGES = {BEFORE: "before", AFTER: "after"}
_CHANGES_SHOWN, _SMALL = 3, 30


class _Order(click.Choice):  # type: ignore[type-arg]
    """A column goes by its key in JSON too."""

    def convert(self, value: Any, *context: Any, **named: Any) -> Any:
        return super().convert(_ALIASES.get(value, value), *context, **named)


@click.command()
@click.argument("path")
@click.option(
    "--sort",
    type=_Order([*_ORDERS, "name", "order"]),
    help="By default FLOPs, or a profile's time; `order` is that of compilation.",
)
@click.option("--json", "as_json", is_flag=True, help="Print exact figures as JSON.")
@reading_options
def command(path: str, sort: str | None, as_json: bool, reading: Reading) -> None:
    """List the programs in a dump folder, a profile or a file.

    The figures are those of each program's last compilation, optimized. With --module, it lists
    each compilation of that program.
    """
    programs = list_programs(path, **reading.keywords)
    sort = sort or ("time" if any(each.seconds for each in programs) else "flops")
    if sort == "name":
        programs.sort(key=lambda each: each.module)
    elif sort != "order":
        programs.sort(key=lambda each: -(getattr(each, _ORDERS[sort]) or 0))
    if as_json:
        echo_json([p._asdict() | {"history": [c._asdict() for c in p.history]} for p in programs])
        return
    details = _each_compilation if reading.choice.module else _last_changes
    sections = _table(programs), "\n".join(details(programs)), _total(programs)
    echo("\n\n".join(filter(None, sections)))


def _table(programs: Sequence[ListedProgram]) -> str:
    names = Counter(each.module for each in programs)
    common = os.path.commonpath([os.path.dirname(each.file) for each in programs]) or "."
    columns: dict[str, Callable[[ListedProgram], str]] = {
        "module": lambda p: shorten(p.module, 40),
        "compiled": lambda p: f"{p.compilations:,}",
        "calls": lambda p: _figure(p.calls or None, "{:,}".format),
        "time": lambda p: _figure(p.seconds, format_seconds),
        "stages": lambda p: _figure(len(p.stages) or None, str),
        "instr.": lambda p: _figure(p.instructions, "{:,}".format),
        "FLOPs": lambda p: _figure(p.flops, format_count),
        "peak": lambda p: _figure(p.peak_bytes, format_bytes),
        "file": lambda p: os.path.relpath(p.file, common) if names[p.module] > 1 else "",
    }
    cells = {heading: list(map(cell, programs)) for heading, cell in columns.items()}
    if any(each.seconds for each in programs):
        del cells["stages"]  # a profile has one
    cells = {heading: column for heading, column in cells.items() if set(column) - {"", "-"}}
    right = [at for at, heading in enumerate(cells) if heading not in ("module", "file")]
    return show_table([list(cells), *zip(*cells.values())], right)


def _figure(value: Any, show: Callable[[Any], str]) -> str:
    return "-" if value is None else show(value)


def _last_changes(programs: Sequence[ListedProgram]) -> Iterator[str]:
    """Of the few instructions that JAX compiles for an op outside `jit`, one change is enough."""
    for program in programs:
        changed = [each for each in program.history if each.change]
        changed = [each for each in changed if each.host == changed[-1].host]
        alike = [list(run) for _, run in itertools.groupby(changed, lambda each: each.change)]
        shown = alike[-(_CHANGES_SHOWN if (program.instructions or 0) > _SMALL else 1) :]
        if not shown:
            continue
        head = f"{program.module}, compiled {len(changed) + 1:,} times"
        if len(shown) == 1:
            which = "; the last change" if alike[1:] else ""
            yield wrapped(f"{head}{which}: {changed[-1].change}", 0, 4)
            continue
        yield wrapped(f"{head}{'; the last changes' * (len(alike) > len(shown))}:")
        for first, *others in shown:
            span = f"{first.number} to {others[-1].number}" if others else first.number
            yield wrapped(f"at {span}, {first.change}", 2, 4)


def _each_compilation(programs: Sequence[ListedProgram]) -> Iterator[str]:
    for program in programs:
        has_hosts = len({each.host for each in program.history}) > 1
        for each in program.history:
            name = program.module if each.number is None else f"compilation {each.number}"
            place = f" in {each.host}" if has_hosts else ""
            yield wrapped(f"{name}{place}: {counted(each.calls, 'call')}; {_stages(each)}", 0, 4)
            if each.change:
                yield wrapped(each.change, 2, 4)


def _stages(compilation: ListedCompilation) -> str:
    passes = [each for each in compilation.stages if each[0].isdigit()]
    named = [_SHORT_STAGES.get(each, each) for each in compilation.stages if not each[0].isdigit()]
    listed = named + [f"{len(passes):,} between passes"] * bool(passes)
    return f"stages {', '.join(listed)}" if listed else "no stage is stated"


def _total(programs: Sequence[ListedProgram]) -> str:
    history = [each for program in programs for each in program.history]
    hosts = {each.host for each in history}
    counts = {"program": len(programs), "compilation": len(history)}
    total = ", ".join(counted(count, noun) for noun, count in counts.items())
    if calls := sum(each.calls for each in history):
        total += f", {counted(calls, 'call')}"
    if len(hosts) > 1:
        total += f", summed over {shorten(', '.join(sorted(hosts)), 120)}"
    return wrapped(total, 0, 2)
