"""`compile_for`: a module as XLA optimizes it for a chip that need not be there."""

from __future__ import annotations

import os
import re
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from hlokit.analysis.chips import NOTED
from hlokit.analysis.sharding.counts import device_counts, stated_partitions
from hlokit.analysis.sharding.mesh_axes import named_meshes, note_meshes
from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.backends.xla.backend import left_open
from hlokit.backends.xla.chips import Destination, environment
from hlokit.backends.xla.jobs import Job
from hlokit.backends.xla.lowering import lower
from hlokit.errors import HloError, HloWarning, RunError
from hlokit.formats.atomic import StrPath
from hlokit.formats.dumps.folders import is_folder
from hlokit.formats.files import blaming
from hlokit.formats.mlir.signature import requests_of
from hlokit.formats.overwriting import Edit, refuse_overwriting
from hlokit.formats.picking import Reading
from hlokit.formats.proto.modules import from_proto, to_proto
from hlokit.formats.saving import format_for, holds_data, save
from hlokit.formats.sources import Source, as_snapshot
from hlokit.ir.devices import require_devices
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shardy import uses_shardy
from hlokit.ir.snapshot import Snapshot
from hlokit.isolation import Worker
from hlokit.passes.rewriting import make, rewrite
from hlokit.verifier import verify

_RUNTIME = "hlokit.backends.xla.runtime"
_START_TIMEOUT = 600
# The TPU's compiler fails for want of memory. The GPU's only logs it, and goes on.
_NO_ROOM = re.compile(r"\] (.*(?:exceeds the base limit|Can't reduce memory use).*)")


def compile_for(
    module: Source,
    target: StrPath,
    *,
    output: StrPath | None = None,
    dump_passes: StrPath | None = None,
    flags: str | Sequence[str] = (),
    timeout: float | None = None,
    stub_custom_calls: bool = False,
) -> Module:
    """A new module, as XLA optimizes and schedules it for `target`, with its buffer assignment.

    `target` is "cpu", a chip such as "h100" or "v5e", a TPU topology such as "v5e:2x2", or the
    path of a GPU's target config. The chip need not be there. With `stub_custom_calls`, a GPU's
    compiler accepts kernels that it lacks, and leaves their calls as they are. `flags` are XLA's
    own, and `timeout` is in seconds. Of a dump folder, it compiles the module from before
    optimization.

    `dump_passes` is a new or empty folder, which gets the module after each pass, even if the
    compiler then fails. The module is also saved to `output`, with the assignment and a snapshot's
    data if that is a proto.
    """
    if isinstance(module, str | os.PathLike) and is_folder(module):
        module = Reading().unoptimized(module).module(module)
    source = as_snapshot(module, with_data=bool(output and holds_data(output)))
    name = os.fspath(output) if output else None
    format = name and format_for(name, source.module)  # a bad name is found before the wait
    refuse_overwriting(name, source.module.source.file)
    flags = flags if isinstance(flags, str) else " ".join(flags)
    if stub_custom_calls:
        flags += " --xla_gpu_mock_custom_calls=true"
    compiled = _compiled(source.module, target, dump_passes, flags, timeout)
    if name and isinstance(kept := Edit(source, name).applied(compiled, "the compiler"), Snapshot):
        save(kept, name)
    elif name:  # an HloModuleProto alone has no place for the buffer assignment
        save(compiled, name, format="hlo-proto" if format == "proto" else format)
    return compiled


def _compiled(
    module: Module,
    target: StrPath,
    dump_passes: StrPath | None,
    flags: str,
    timeout: float | None,
) -> Module:
    chip = Destination.named(os.fspath(target))
    chip.require_compiler()
    if dump_passes is not None and os.path.exists(dump_passes) and os.listdir(dump_passes):
        raise HloError("the folder for the passes must be empty", file=os.fspath(dump_passes))
    verify(module, allow_mixed_precision=True)
    job = _job(module, chip)
    chip = Destination.named(os.fspath(target), job.replicas * job.partitions)
    with tempfile.TemporaryDirectory() as scratch, blaming(module.source.file):
        folder = Path(dump_passes or scratch).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        worker = Worker(environment(flags))
        try:
            count, starting = job.replicas * job.partitions, f"preparing to compile for {target}"
            worker.call(f"{_RUNTIME}:imagine", chip, count, doing=starting, timeout=_START_TIMEOUT)
            request = (job, requests_of(module), str(folder), dump_passes is not None)
            doing = f"compiling '{module.name}' for {target}"
            worker.call(f"{_RUNTIME}:compile_only", *request, doing=doing, timeout=timeout)
        finally:
            worker.close()
        if report := dict.fromkeys(_NO_ROOM.findall(worker.last_log)):
            lines = [f"'{module.name}' may not fit in the chip's memory. XLA says:", *report]
            warnings.warn(HloWarning("\n  ".join(lines), file=module.source.file), stacklevel=2)
        # Modules that the compiler makes for itself, such as single fusions, come later.
        if not (dump := min(folder.glob("*after_optimizations.hlo.pb"), default=None)):
            raise RunError("XLA dumped no module: remove any --xla_dump flags")
        compiled = from_proto(dump.read_bytes())
    if chip.chip:
        noted = dict(compiled["frontend_attributes"]) | {NOTED: chip.chip.name}
        compiled["frontend_attributes"] = tuple(sorted(noted.items()))
    return compiled


def _job(module: Module, chip: Destination) -> Job:
    for each in module.instructions():
        if each.opcode == "constant" and each["literal"].is_elided:
            message = f"the dump left out the data of '{each.name}', which the compiler needs"
            raise HloError(
                f"{message}: dump again with --xla_dump_large_constants", **each.locate()
            )
        if each.opcode == "custom-call" and each["custom_call_target"] == "CustomSPMDPartitioning":
            raise HloError(
                f"'{each.name}' is partitioned by Python code (custom_partitioning), which a "
                "module does not hold: use the module that JAX itself compiled",
                **each.locate(),
            )
    replicas, partitions = device_counts(module)
    if whole := is_whole(module):
        partitions = stated_partitions(module)
    require_devices(replicas * partitions, module.source.file)
    prepared = lower(module, chip.platform)
    rewrite(prepared, _without_copy, control_edges=True)
    prepared["replica_count"], prepared["num_partitions"] = replicas, partitions
    prepared["entry_computation_layout"] = None  # each chip has its own, but for those requested
    note_meshes(prepared, named_meshes(module))
    entry, outputs = prepared.entry, len(prepared.entry.root.shape.tuple_shapes)
    # Only text can say which shardings JAX left to the partitioner.
    is_output_open = not module.source.text and entry.root["sharding"] is None
    return Job(
        module=to_proto(prepared),
        finished=None,
        replicas=replicas,
        partitions=partitions,
        is_whole=whole and partitions > 1,
        uses_shardy=uses_shardy(prepared),
        open_parameters=left_open(module, "parameters", len(entry.parameters)),
        open_outputs=(True,) if is_output_open else left_open(module, "output", outputs),
        optimize_hlo=True,
        optimize_code=True,
        max_memory=None,
    )


def _without_copy(copy: Instruction) -> Instruction | None:
    """StableHLO has none, and the compiler adds those that it needs."""
    if copy.opcode != "copy":
        return None
    (value,) = copy.operands
    is_same = value.shape.element_type is copy.shape.element_type
    return value if is_same else make(copy, "convert", copy.shape, value)
