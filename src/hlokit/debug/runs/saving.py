"""Where `hlo run -o` puts a result."""

from __future__ import annotations

import os

from hlokit.errors import HloError, HloNote, UsageError
from hlokit.formats.arrays import save_arrays
from hlokit.formats.overwriting import overwrites, refuse_overwriting
from hlokit.formats.saving import has_data, holds_data, named_format, save
from hlokit.ir.snapshot import Snapshot
from hlokit.replay.inputs import Inputs
from hlokit.replay.report import Remark, ReplayReport

_ARRAYS = (".npz", ".npy")


def check_output(path: str, snapshot: Snapshot, inputs: Inputs) -> None:
    """Before the run, whose result would otherwise be lost."""
    if not (holds_data(path) or path.endswith(_ARRAYS)):
        raise UsageError("-o names a .npz, .npy or snapshot (.pb, .pbtxt, .json) file")
    if named_format(path) == "unoptimized-snapshot":
        raise UsageError(
            "an unoptimized snapshot has no place for the result: name a .snapshot.pb file"
        )
    is_several = len(inputs.devices) > 1
    if is_several and holds_data(path):
        raise HloError("a snapshot holds the result of one device only: write an .npz file")
    if path.endswith(".npy") and (is_several or snapshot.module.entry.root.shape.is_tuple):
        raise HloError("an .npy file holds one array, and this is a tuple: use .npz", file=path)
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise HloError("there is no such folder", file=path)
    if inputs.origin == "files" and has_data(snapshot):
        refuse_overwriting(path, snapshot.module.source.file, "its recorded data")


def save_result(path: str, report: ReplayReport) -> Remark | None:
    """Says so if it saves nothing: even a result that matches is not the one that was recorded."""
    if report.recorded and overwrites(path, report.module.source.file):
        message = f"{path} keeps its recorded result: name another file with -o for this one"
        return Remark(HloNote(message))
    first, *others = report.run.results
    if path.endswith(_ARRAYS):
        save_arrays(path, (first, *others) if others else first)
    else:
        save(Snapshot(report.module, report.arguments[0], first), path)
    return None
