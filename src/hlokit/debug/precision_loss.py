"""Which part of a module loses the precision: the library's side of `hlo precision`."""

from __future__ import annotations

import fnmatch
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from hlokit.analysis.paths import paths_of
from hlokit.analysis.place import Place
from hlokit.analysis.visits import all_visits
from hlokit.backends.interface import RunOptions
from hlokit.custom_calls.functions import supplied_targets
from hlokit.debug.attribution import Attribution
from hlokit.debug.error_tracking import Error, ErrorTracker, Group, Site
from hlokit.debug.exact import stop_quantizing
from hlokit.debug.precision_report import OutputError, PrecisionLoss, PrecisionReport
from hlokit.debug.tracing import observe
from hlokit.errors import HloError, suggestion
from hlokit.formats.sources import Source
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.value import Value
from hlokit.passes.emulation import emulate_products
from hlokit.passes.opening import with_open_kernels
from hlokit.passes.rewriting import unshare
from hlokit.passes.widen_floats import widen_floats
from hlokit.replay.comparison import arrays_of
from hlokit.replay.inputs import Inputs
from hlokit.replay.oracle import (
    emulating,
    error_norms,
    is_void,
    relative_error,
    run_converted,
    run_widened,
    settled_copy,
)
from hlokit.replay.running import argument_checker, unpack
from hlokit.verifier import verify

GROUPINGS = ("scope", "line", "instruction")
KEPT_TYPES = {"f32": ElementType.F32, "f64": ElementType.F64}


def precision(
    module: Source,
    *arguments: Value,
    by: Literal["scope", "line", "instruction"] = "scope",
    keep: Mapping[str, str] | None = None,
    emulate: Literal["tpu", "tf32"] | None = None,
    options: RunOptions | None = None,
    on_step: Callable[[Place], object] = lambda _: None,
) -> PrecisionReport:
    """Runs a module beside its f64 copy, and ranks its parts by the error that each adds itself.

    `keep` maps scopes to "f32" or "f64", and asks what the outputs' errors would be if they
    computed in that type. `emulate` rounds products as that hardware does. `on_step` is called
    with each instruction that is measured.
    """
    if by not in GROUPINGS:
        raise HloError(f"cannot rank by '{by}': there are {', '.join(GROUPINGS)}")
    module, given = unpack(module, arguments)
    options = options or RunOptions()
    verify(module, allow_mixed_precision=True)
    module = with_open_kernels(module, supplied_targets(options.custom_calls))
    inputs = Inputs([argument_checker(module)(given)], "files")
    keeping = _keeping(module, keep, emulate, options) if keep else None

    tracker = ErrorTracker(module, by, options, on_step)
    with np.errstate(all="ignore"):
        result = observe(emulating(module, emulate, options), given, options, tracker)
        cancelled = tracker.finish()
    scopes, places = _losses(tracker.sites.values())
    del tracker

    results = arrays_of(result)
    unquantized = settled_copy(module, options)
    stop_quantizing(unquantized)
    truths = arrays_of(run_widened(unquantized, inputs, options))
    kept = arrays_of(run_converted(keeping, inputs, options)) if keeping else None
    outputs = []
    for at, (path, rounded, truth) in enumerate(zip(paths_of(module).outputs, results, truths)):
        error = Error(*error_norms(rounded, truth), cancelled[at])
        better = relative_error(kept[at].astype(rounded.dtype), truth) if kept else None
        if not error.relative and is_void(truth):
            outputs.append(OutputError(at, path, math.nan, better, False))
        else:
            outputs.append(OutputError(at, path, error.relative, better, error.is_noise))
    worst = {x.worst.instruction: x for x in sorted(places.values(), key=lambda each: each.added)}
    return PrecisionReport(scopes=scopes, instructions=worst, outputs=outputs, places=places, by=by)


def _losses(sites: Iterable[Site]) -> tuple[list[PrecisionLoss], dict[Place, PrecisionLoss]]:
    members: dict[Group, list[PrecisionLoss]] = {}
    places: dict[Place, PrecisionLoss] = {}
    for place, line, alone, group in sites:
        if alone.outgoing:
            source = re.split(r"[/\\]", line)[-1]
            places[place] = _loss(alone, place, source, alone.overflows, alone.flushed)
            members.setdefault(group, []).append(places[place])
    scopes = []
    for group, losses in members.items():
        worst = max(losses, key=lambda each: each.added)
        overflows, flushed = sum(x.overflows for x in losses), sum(x.flushed for x in losses)
        scopes.append(_loss(group, worst.worst, worst.source, overflows, flushed))
    return sorted(scopes, key=lambda each: -each.added), places


def _loss(group: Group, worst: Place, source: str, overflows: int, flushed: int) -> PrecisionLoss:
    def largest(errors: Iterable[Error]) -> float:
        return max((each.relative for each in errors if not each.is_noise), default=0.0)

    noise = {origin for origin, error in group.outgoing.items() if error.is_noise}
    added = [error.relative for origin, error in group.added.items() if origin not in noise]
    return PrecisionLoss(
        group.name,
        group.scope.direction if group.scope else None,
        max(added, default=0.0),
        largest(group.incoming.values()),
        largest(group.outgoing.values()),
        worst,
        source,
        overflows,
        flushed,
        len(noise),
    )


def _keeping(
    module: Module, keep: Mapping[str, str], hardware: str | None, options: RunOptions
) -> Module:
    """A copy in which the instructions that fit each pattern compute in its type."""
    copy, supplied = settled_copy(module, options), supplied_targets(options.custom_calls)
    # A function that several scopes call must be widened for one of them only.
    unshare(copy, lambda each: each.op.calls_whole)
    for pattern, name in keep.items():
        if name not in KEPT_TYPES:
            raise HloError(f"a scope is kept in {' or '.join(KEPT_TYPES)}, and not in '{name}'")
        if not _fitting(copy, [pattern]):
            visits = [visit for each in all_visits(copy).values() for visit in each]
            known = {str(visit.scope(each)) for visit in visits for each in visit.computation}
            hint = suggestion(pattern, known | {x for each in known for x in each.split("/")})
            raise HloError(f"no scope, line or instruction is '{pattern}'{hint}")
    kept = _fitting(copy, list(keep))
    stop_quantizing(copy, kept)
    if hardware:
        emulate_products(copy, hardware, supplied, lambda each: each not in kept)
    for name, to in KEPT_TYPES.items():
        if chosen := _fitting(copy, [pattern for pattern in keep if keep[pattern] == name]):
            widen_floats(copy, supplied, to, chosen)
    return copy


def _fitting(module: Module, patterns: Sequence[str]) -> set[Instruction]:
    """Those with a pattern as their name, their line, or some whole names of their scope."""
    found: set[Instruction] = set()
    lines: dict[object, str] = {}
    visits = [visit for each in all_visits(module).values() for visit in each]
    scopes = {each: visit.scope(each) for visit in visits for each in visit.computation}
    attribution = Attribution(module)
    for each in scopes:  # callers come first
        scope = scopes[attribution.author(each)]
        line = attribution.line(Place(each)) or lines.get(each.parent, "")
        lines.update(dict.fromkeys(each.called_computations, line))
        texts = (f"/{scope}/", f"/{each.name}/", f"/{line}/")
        if any(
            f"/{pattern}/" in text or fnmatch.fnmatchcase(text, f"*/{pattern}/*")
            for pattern in patterns
            for text in texts
        ):
            found.add(each)
    return found
