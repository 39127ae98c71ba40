"""Choosing from a dump by module, stage and call."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hlokit.errors import HloError, printable, shorten, suggestion
from hlokit.formats.dumps.catalog import Compilation, Entry, in_order_of_execution
from hlokit.formats.dumps.names import AFTER, BEFORE
from hlokit.ir.snapshot import Snapshot

_MOST_LISTED = 8
_SHORT_STAGES = {"before": BEFORE, "unoptimized": BEFORE, "after": AFTER, "optimized": AFTER}


class Choice(NamedTuple):
    module: str | None = None
    stage: str | None = None
    call: int | None = None

    @property
    def is_made(self) -> bool:
        return self != Choice()


def choose(compilations: Sequence[Compilation], choice: Choice, *, with_data: bool) -> Entry:
    """The last compilation that fits. `with_data` takes its last call, if none is asked for."""
    if with_data:
        return choose_calls(compilations, choice)[-1]
    if choice.call is None:
        return at_stage(one_program(compilations, choice.module)[-1], choice.stage)
    [call] = choose_calls(compilations, choice._replace(stage=None))
    return dataclasses.replace(at_stage(call.compilation, choice.stage), call=call.call)


def choose_runs(compilations: Sequence[Compilation], choice: Choice) -> tuple[list[Entry], bool]:
    """What there is to run, and whether that is known to be in the order of execution.

    Of a dump, that is the recorded calls, or if it has none each compilation at one stage.
    """
    if choice.module is not None or choice.call is not None:
        return choose_calls(compilations, choice), False
    if (stage := choice.stage) is not None:
        compilations = [e for e in compilations if stages_named(e, stage)] or compilations[:1]
    dumped = [each for each in compilations if each.is_dumped]
    called = [calls_at_stage(each, stage) for each in dumped if each.calls]
    calls, is_known = in_order_of_execution(called)
    saved = [
        entry
        for each in compilations
        for entry in (each.entries if stage is None else [at_stage(each, stage)])
        if not each.is_dumped
    ]
    saved.sort(key=lambda entry: entry.file)
    return [*(calls or [at_stage(e, stage) for e in dumped]), *saved], is_known and bool(calls)


def choose_calls(compilations: Sequence[Compilation], choice: Choice) -> list[Entry]:
    """The calls of the last compilation that fits, or the compilation alone if it has none."""
    fitting = one_program(compilations, choice.module)
    if choice.call is None:
        return calls_at_stage(fitting[-1], choice.stage)
    numbered = {each.call or 0: owner for owner in fitting for each in owner.calls}
    if not numbered:
        raise HloError(
            f"no call of {fitting[-1].program} is recorded: dump with --xla_dump_hlo_snapshots, "
            "and for TensorFlow --xla_embed_ir_in_executable"
        )
    call = choice.call if choice.call >= 0 else max(numbered) + 1 + choice.call
    if call not in numbered:
        span = " to ".join(map(str, sorted({min(numbered), max(numbered)})))
        raise HloError(f"{fitting[-1].program} has no call {choice.call}, only {span}")
    found = calls_at_stage(numbered[call], choice.stage)
    if not (found := [each for each in found if each.call == call]):
        raise HloError(f"call {call} is not recorded at this stage: name another with --stage")
    return found


def one_program(compilations: Sequence[Compilation], name: str | None) -> list[Compilation]:
    """The compilations that `name` stands for, on the host that wrote last."""
    fitting = named(compilations, name)
    if name is None and (busiest := _busiest(fitting)):
        fitting = named(fitting, busiest)
    if len({each.program for each in fitting}) > 1:
        raise _choice_needed(fitting, name)
    host = max(fitting, key=lambda each: max(entry.written for entry in each.entries)).host
    last = [each for each in fitting if each.host == host]
    if len(last) > 1 and any(each.number is None for each in last):  # so none is the last
        raise _choice_needed(last, name)
    # A profile also holds what never ran in it, and a TPU's ids are in no order.
    return sorted(last, key=lambda each: seen.end if last[1:] and (seen := each.recording()) else 0)


def _busiest(compilations: Sequence[Compilation]) -> str | None:
    """The program that a profile spent the most time in."""
    seconds: dict[str, float] = defaultdict(float)
    for each in compilations:
        if recording := each.recording():
            seconds[each.program] += recording.seconds / recording.devices
    return max(seconds, key=seconds.__getitem__, default=None)


def named(compilations: Sequence[Compilation], name: str | None) -> list[Compilation]:
    if name is None:
        return list(compilations)
    spellings: tuple[Callable[[Compilation], Sequence[object]], ...] = (
        lambda each: (each.program, each.name),
        lambda each: (each.label, f"{each.label}.{each.name}", str(each.number)),
        lambda each: (each.program.removeprefix("jit_"), each.program.removeprefix("pmap_")),
        lambda each: (each.program.removeprefix("jit_").strip("_"),),  # as for `<lambda>`
        lambda each: (
            f"{each.number or 0:04}" if each.number is not None else "",
            _stem(each.label),
        ),
    )
    for spelling in spellings:
        if found := [each for each in compilations if name and name in spelling(each)]:
            return found
    near = [each for each in compilations if name.lower() in each.name.lower()]
    hint = "" if near else suggestion(name, {each.program for each in compilations})
    listing = _likely(near or compilations)
    raise HloError(f"there is no module '{name}'{hint or '.'}\nThe likely ones are:\n{listing}")


def calls_at_stage(compilation: Compilation, stage: str | None) -> list[Entry]:
    """Where calls were recorded at another stage, their data goes with this stage's module."""
    if stage is None and compilation.calls:
        stage = compilation.calls[-1].stage
    chosen = at_stage(compilation, stage)
    if own := [each for each in compilation.calls if each.stage == chosen.stage]:
        return own
    others = [each for each in compilation.calls if each.stage == compilation.calls[-1].stage]
    return [_with_data_of(each, chosen) for each in others] or [chosen]


def at_stage(compilation: Compilation, stage: str | None) -> Entry:
    """By default the optimized module, or else the last stage that compilation reached."""
    entries = [*compilation.calls, *compilation.stages]
    known = compilation.stage_names
    if stage is None:
        stage = AFTER if AFTER in known else known[-1] if known else None
    elif not (fitting := stages_named(compilation, stage)) or len(fitting) > 1:
        problem = "several stages like" if fitting else "no stage"
        listed = _listed(fitting or known or ["its file's name states none"])
        raise HloError(f"{compilation.name} has {problem} '{stage}':\n{listed}")
    else:
        [stage] = fitting
    return [each for each in entries if each.stage == stage][-1]


def stages_named(compilation: Compilation, stage: str) -> list[str]:
    known = compilation.stage_names
    stage = AFTER if stage.endswith(f"pu_{AFTER}") else _SHORT_STAGES.get(stage, stage)
    if stage in known or stage in (BEFORE, AFTER):
        return [stage] if stage in known else []
    return [each for each in known if stage in each]


def _with_data_of(call: Entry, stage: Entry) -> Entry:
    def read(with_data: bool) -> Snapshot:
        module = stage.read(False).module
        if not with_data:
            return Snapshot(module)
        data = call.read(True)
        if not _same_parameters(data, Snapshot(module)):
            raise HloError(
                "the recorded arguments do not fit this stage, as where XLA has partitioned the "
                "module in between: name this file itself to run it on other data",
                file=stage.file,
            )
        return Snapshot(
            module,
            data.arguments,
            data.result,
            device_arguments=data.device_arguments,
            execution_platform=data.execution_platform,
        )

    return dataclasses.replace(stage, read=read, call=call.call, written=call.written)


def _same_parameters(*snapshots: Snapshot) -> bool:
    a, b = ([p.shape.plain for p in each.module.entry.parameters] for each in snapshots)
    return a == b


def _stem(label: str) -> str:
    return label.partition(".")[0]


def _choice_needed(fitting: Sequence[Compilation], name: str | None) -> HloError:
    count = sum(len(each.entries) for each in fitting)
    problem = f"this holds {count} modules" + (f" named '{name}'" if name is not None else "")
    return HloError(
        f"{problem}, where one is needed. Choose with --module; `hlo ls` lists them all.\n"
        f"The likely ones are:\n{_likely(fitting)}"
    )


def _likely(compilations: Sequence[Compilation]) -> str:
    """The largest first: the user's own programs are larger than JAX's single ops."""
    programs = defaultdict(list)
    for each in compilations:
        programs[each.program].append(each)
    if len(programs) == 1 and any(each.number is None for each in compilations):
        programs = defaultdict(list, {each.label: [each] for each in compilations})
    ranked = sorted(programs, key=lambda name: -programs[name][-1].entries[0].size)
    return _listed(ranked)


def _listed(names: Sequence[str]) -> str:
    lines = [f"  {shorten(printable(name), 100)}" for name in names[:_MOST_LISTED]]
    if len(names) > _MOST_LISTED:
        lines.append(f"  and {len(names) - _MOST_LISTED} more")
    return "\n".join(lines)
