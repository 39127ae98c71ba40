"""`compile_for`: a module as XLA optimizes it for a chip that need not be there."""

from __future__ import annotations

import os
import re
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from hlokit.analysis.sharding.counts import device_counts, stated_partitions
from hlokit.analysis.sharding.partitioning import is_whole
from hlokit.backends.xla.backend import left_open
from hlokit.backends.xla.chips import Chip, environment
from hlokit.backends.xla.jobs import Job
from hlokit.backends.xla.lowering import lower
from hlokit.errors import HloError, HloWarning, RunError
from hlokit.formats.atomic import StrPath
from hlokit.formats.files import blaming
from hlokit.formats.proto.modules import from_proto, to_proto
from hlokit.formats.sources import Source, as_module
from hlokit.ir.devices import require_devices
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shardy import uses_shardy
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
    dump_passes: StrPath | None = None,
    flags: str | Sequence[str] = (),
    timeout: float | None = None,
) -> Module:
    """A new module, as XLA optimizes and schedules it for `target`, with its buffer assignment.

    `target` is "cpu", a TPU topology such as "v5e:2x2", or the path of a GPU's target config.
    The chip need not be there. `dump_passes` is a new or empty folder, which gets the module after
    each pass, even if the compiler then fails. `flags` are XLA's own, and `timeout` is in seconds.
    """
    module, chip = as_module(module), Chip.named(os.fspath(target))
    chip.require_compiler()
    if dump_passes is not None and os.path.exists(dump_passes) and os.listdir(dump_passes):
        raise HloError("the folder for the passes must be empty", file=os.fspath(dump_passes))
    verify(module, allow_mixed_precision=True)
    job = _job(module, chip)
    with tempfile.TemporaryDirectory() as scratch, blaming(module.source.file):
        folder = Path(dump_passes or scratch).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        worker = Worker(environment(flags if isinstance(flags, str) else " ".join(flags)))
        try:
            count, starting = job.replicas * job.partitions, f"preparing to compile for {target}"
            worker.call(f"{_RUNTIME}:imagine", chip, count, doing=starting, timeout=_START_TIMEOUT)
            request = (job, str(folder), dump_passes is not None)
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
        return from_proto(dump.read_bytes())


def _job(module: Module, chip: Chip) -> Job:
    for each in module.instructions():
        if each.opcode == "constant" and each["literal"].is_elided:
            message = f"the dump left out the data of '{each.name}', which the compiler needs"
            raise HloError(
                f"{message}: dump again with --xla_dump_large_constants", **each.locate()
            )
    replicas, partitions = device_counts(module)
    if whole := is_whole(module):
        partitions = stated_partitions(module)
    require_devices(replicas * partitions, module.source.file)
    prepared = lower(module, chip.platform)
    rewrite(prepared, _without_copy, control_edges=True)
    prepared["replica_count"], prepared["num_partitions"] = replicas, partitions
    # Each chip has layouts of its own.
    prepared["entry_computation_layout"] = None
    entry = prepared.entry
    return Job(
        module=to_proto(prepared),
        finished=None,
        replicas=replicas,
        partitions=partitions,
        is_whole=whole and partitions > 1,
        uses_shardy=uses_shardy(prepared),
        open_parameters=left_open(module, "parameters", len(entry.parameters)),
        open_outputs=left_open(module, "output", len(entry.root.shape.tuple_shapes)),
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
