"""`-o` may name a command's input, as long as that loses nothing that only the input holds."""

from __future__ import annotations

import os

import click

from hlokit.cli.diagnostics import note
from hlokit.formats.saving import has_data
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot


def overwrites(output: str | None, file: str | None) -> bool:
    if not (output and file) or "-" in (output, file):
        return False
    return os.path.isfile(output) and os.path.isfile(file) and os.path.samefile(output, file)


def refuse_overwriting(output: str | None, file: str | None, lost: str) -> None:
    if overwrites(output, file):
        raise click.UsageError(
            f"the output would overwrite the input {file}, and lose {lost}: name another with -o"
        )


class Edit:
    """Carries a snapshot's data over a change to its module. Make it before the change."""

    def __init__(self, source: Snapshot, output: str | None) -> None:
        self._source, self._output = source, output
        self._signature = _signature(source.module)

    def applied(self, module: Module, editor: str) -> Module | Snapshot:
        """What to save: the new module, with all the data that still fits it."""
        source, (parameters, result) = self._source, _signature(module)
        if not has_data(source):
            return module
        takes_same, gives_same = parameters == self._signature[0], result is self._signature[1]
        if not (takes_same and (gives_same or source.result is None)):
            lost, changed = ("result", "result's shape") if takes_same else ("data", "signature")
            reason = f"since {editor} changed the module's {changed}"
            refuse_overwriting(self._output, source.module.source.file, f"its {lost}, {reason}")
            note(f"the snapshot's {lost} is left out, {reason}")
        if not takes_same:
            return module
        kept = Snapshot(module, source.arguments, device_arguments=source.device_arguments)
        kept.result, kept.proto_fields = source.result if gives_same else None, source.proto_fields
        kept.execution_platform = source.execution_platform
        return kept


def _signature(module: Module) -> tuple[list[object], object]:
    return [each.shape.plain for each in module.entry.parameters], module.entry.root.shape.plain
