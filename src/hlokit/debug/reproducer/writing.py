"""`write_reproducer`: a case as a script for JAX's maintainers."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hlokit.analysis.paths import parameter_paths
from hlokit.backends.interface import Backend, RunOptions
from hlokit.backends.xla.backend import XlaBackend, partitions_of, refuse_what_xla_cannot_do
from hlokit.backends.xla.host_calls import without_host_calls
from hlokit.backends.xla.lowering import lower
from hlokit.backends.xla.signature import Signature
from hlokit.debug.cure.diagnosis import Diagnosis, diagnose
from hlokit.debug.cure.remedies import Cure
from hlokit.debug.disagreement import Judge, Trial
from hlokit.debug.reproducer.script import Machine, Output, render
from hlokit.errors import HloError, HloNote, HloWarning
from hlokit.fake_data.arguments import with_fake_constants
from hlokit.formats.atomic import StrPath, replacing, unused_name, write_atomically
from hlokit.formats.files import blaming
from hlokit.formats.private_paths import without_folders
from hlokit.formats.sources import as_snapshot
from hlokit.formats.stablehlo import to_stablehlo
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module, set_output_paths
from hlokit.ir.shardy import uses_shardy
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Array, Value, shape_of
from hlokit.isolation import require_jaxlib
from hlokit.passes.strip_metadata import strip_metadata
from hlokit.replay.comparison import Comparison, arrays_of, magnitude, output_name
from hlokit.replay.inputs import choose_inputs, sized_for
from hlokit.replay.rounding import Rounding, coarsest_products, platform_of
from hlokit.replay.running import run

_TRIAL_SECONDS = 60.0
_FEW_STEPS = 32
_FINE = 1e-5


def write_reproducer(
    source: Snapshot | Module | StrPath,
    path: StrPath,
    *,
    inputs: StrPath | Sequence[StrPath] = (),
    backend: str | Backend = "xla",
    rtol: float | None = None,
    atol: float | None = None,
    options: RunOptions | None = None,
    reference: str | Backend = "builtin",
    cure: Cure | None = None,
) -> Comparison:
    """Writes a script that needs only JAX, and exits with 1 if XLA's answer is not the engine's.

    The arguments come from the array files `inputs`, or else the snapshot, or else are fake. Large
    arrays go beside `NAME.py` into a new `NAME.data.npz`. The script takes its platform and flags
    from `backend` if that is an `XlaBackend`. The result says how XLA's answer compares here; its
    `problem` is the error if XLA fails. The script then states a cure, which is `cure` if that
    works, and how it fares on `reference`, if that is another version of XLA.
    """
    snapshot, options = as_snapshot(source), options or RunOptions()
    snapshot = sized_for(snapshot, inputs)
    module = snapshot.module
    xla = backend if isinstance(backend, XlaBackend) else XlaBackend()
    with blaming(module.source.file):
        require_jaxlib("writing a reproducer")
        chosen = choose_inputs(snapshot, inputs, seed=options.seed, max_memory=options.max_memory)
        _refuse_what_a_script_cannot_do(module, len(chosen.devices), options)
        (arguments,) = chosen.devices
        if options.fake_constants:
            module = with_fake_constants(module, options.seed, options.max_memory)
        portable = lower(without_host_calls(module, options, xla.platform), xla.platform)
        expected = run(module, *arguments, options=options)
        flat, signature, paths = _flattened(portable)
        stablehlo = to_stablehlo(flat, locations=False).decode()

    actual, problem = _trial(portable, arguments, xla, options)
    rounding = Rounding(module, chosen, options, coarsest_products([platform_of(xla)]))
    comparison = rounding.compare(expected if problem else actual, expected, rtol, atol)
    tolerances: list[tuple[float, Any]] = [(each.rtol, each.atol) for each in comparison.outputs]
    if rtol is None and atol is None:
        found = rounding.tolerances(actual if not problem else expected, expected, comparison)
        tolerances = list(map(_shortened, found, arrays_of(expected)))
    trial = Trial(Judge(_optimizing(xla), "builtin", options, rtol, atol), portable, chosen)
    outcome = Comparison(problem=problem) if problem else comparison
    findings = _findings(trial, outcome, reference, cure)
    named_inputs = list(zip(paths, signature.lower(arguments), strict=True))
    outputs = [
        Output(output_name(each.output, each.path), *allowed, array)
        for each, allowed, array in zip(comparison.outputs, tolerances, arrays_of(expected))
    ]
    machine = Machine(
        platform=xla.platform if xla is backend else None,
        flags=_private(xla.flags if isinstance(xla.flags, str) else " ".join(xla.flags)),
        partitions=flat["num_partitions"],
        uses_shardy=uses_shardy(flat),
    )
    written = [os.fspath(path)]

    def store(data: bytes) -> str:
        beside = unused_name(Path(path).with_suffix(".data"), ".npz", data)
        if not beside.exists():
            write_atomically(beside, [data], is_named=False)
        written.append(str(beside))
        return beside.name

    with blaming(os.fspath(path)), replacing(path) as stream:
        stream.write(render(stablehlo, named_inputs, outputs, machine, store, findings).encode())
    if arguments and chosen.origin != "fake":
        holders = " and ".join(written)
        message = f"your inputs and their results are in {holders}: look before you send it on"
        warnings.warn(HloNote(message), stacklevel=2)
    return outcome


def note_outcome(path: StrPath, trial: Comparison, backend: str | Backend = "xla") -> None:
    """Tells the user what the script at `path` will do."""
    xla = backend if isinstance(backend, XlaBackend) else XlaBackend()
    warnings.warn(HloNote(f"wrote {path}; {_outcome(trial, xla)}"), stacklevel=2)


def _outcome(trial: Comparison, xla: XlaBackend) -> str:
    if trial.problem:
        verdict = f"it fails: {trial.problem}"
    elif trial.verdict == "unjudged":
        verdict = str(trial)
    else:
        verdict = "XLA agrees, so it exits with 0" if trial.matches else "it shows the mismatch"
    return f"with jaxlib {xla.version}, {verdict}"


def _findings(
    trial: Trial, outcome: Comparison, reference: str | Backend, cure: Cure | None
) -> list[str]:
    """For the head of the script: the versions that were tried, and the cure."""
    xla = trial.judge.backend
    assert isinstance(xla, XlaBackend)
    lines = ["", f"Tried {_outcome(outcome, xla)}"]
    with contextlib.suppress(HloError):  # the script is of use without the rest
        if isinstance(reference, XlaBackend) and reference.python != xla.python:
            lines.append(f"Tried {_outcome(trial.of(_optimizing(reference)), reference)}")
        if outcome.verdict == "mismatch" and (
            found := diagnose(trial, outcome, Diagnosis(xla, cure))
        ):
            lines += ["", *str(dataclasses.replace(found, faulty_pass=None)).split("\n")]
    return list(_private(lines))


def _optimizing(xla: XlaBackend) -> XlaBackend:
    return dataclasses.replace(xla, passes="all")


def _refuse_what_a_script_cannot_do(module: Module, devices: int, options: RunOptions) -> None:
    if devices > 1:
        raise HloError(
            f"a script takes whole arrays, and '{module.name}' takes those of each of {devices} "
            "devices: use the dump from before partitioning"
        )
    if not module.entry.root.shape.is_static:
        raise HloError("a script cannot check a result with dynamic dimensions")
    refuse_what_xla_cannot_do(module, options, "a script cannot hold this module")
    if random := next((each for each in module.instructions() if each.opcode == "rng"), None):
        message = f"XLA draws other numbers for '{random.name}', so its answer may differ anyway"
        warnings.warn(HloWarning(message, **random.locate()), stacklevel=3)


def _flattened(module: Module) -> tuple[Module, Signature, Sequence[str | None]]:
    """A copy that takes and gives flat lists of arrays, and tells nothing of the user's files.
    With it come the paths of its parameters."""
    flat = module.clone()
    flat["replica_count"], flat["num_partitions"] = 1, partitions_of(module)
    set_output_paths(flat, ())
    signature, paths = Signature(flat, keep_layouts=False), parameter_paths(flat)
    strip_metadata(flat)
    owners: list[Module | Instruction] = [flat, *flat.instructions()]
    owners = [each for each in owners if each["frontend_attributes"]]
    for owner, pairs in zip(owners, _private([each["frontend_attributes"] for each in owners])):
        owner["frontend_attributes"] = tuple(map(tuple, pairs))
    for each in flat.instructions():  # StableHLO has none, and XLA will schedule it anew
        for earlier in each.control_predecessors:
            each.remove_control_predecessor(earlier)
    return flat, signature, paths


def _private(data: Any) -> Any:
    return json.loads(without_folders(json.dumps(data)))


def _trial(
    module: Module, arguments: Sequence[Value], xla: XlaBackend, options: RunOptions
) -> tuple[Value, str | None]:
    """What the script will get from the XLA that is here, or else why it will get nothing."""
    limited = RunOptions(timeout=options.timeout or _TRIAL_SECONDS)
    try:
        return run(module, *arguments, backend=_optimizing(xla), options=limited), None
    except HloError as error:
        return None, error.message


def _shortened(allowed: Array, expected: Array) -> tuple[float, Array | float]:
    """The `rtol` and `atol` of a script. One number serves where no element needs much."""
    rtol = _FEW_STEPS * shape_of(expected).element_type.step
    if rtol < _FINE and np.all(allowed <= rtol * np.nan_to_num(magnitude(expected))):
        return float(f"{rtol:.1g}"), 0.0
    return 0.0, allowed if allowed.any() else 0.0
