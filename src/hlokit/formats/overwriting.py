"""An output may take the place of an input only where it keeps all that the input held."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable

from hlokit.errors import HloError, HloNote, UsageError
from hlokit.formats.atomic import StrPath
from hlokit.formats.files import display_name, read_content
from hlokit.formats.proto.envelopes import identify
from hlokit.formats.reading import parts_in
from hlokit.formats.saving import has_data
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot

Rewrite = Callable[[Snapshot], bytes]

_STDIN = ("-", display_name("-"))
_STRING_COMMENT_OR_WORD = re.compile(rb'"(?:[^"\\\n]|\\.)*+"|//.*|/\*.*?\*/|[A-Za-z_\x80-\xff]{2,}')


def overwrites(output: StrPath | None, file: StrPath | None) -> bool:
    if not (output and file) or output == "-" or not os.path.isfile(output):
        return False
    try:
        return os.path.samestat(os.stat(output), os.stat(0 if file in _STDIN else file))
    except (OSError, ValueError):
        return False


def refuse_overwriting(
    output: StrPath | None, file: StrPath | None, lost: str = "what it holds"
) -> None:
    if overwrites(output, file):
        raise UsageError(
            f"the output would overwrite the input {file}, and lose {lost}: name another with -o"
        )


def refuse_losses(output: StrPath | None, file: str, rewrite: Rewrite | None, legacy: bool) -> None:
    """Tries `rewrite`, the way in which the output will be written, on the input as it stands."""
    if not overwrites(output, file):
        return
    lost: str | None = "what it holds"
    if rewrite and file not in _STDIN:
        with warnings.catch_warnings(action="ignore"):
            try:
                lost = _loss(read_content(file)[:], rewrite, legacy)
            except HloError:
                lost = "what cannot be read back"
    if lost:
        refuse_overwriting(output, file, lost)


def _loss(content: bytes, rewrite: Rewrite, legacy: bool) -> str | None:
    part, *others = parts_in(content, "", legacy, lenient=False)
    if others or part.program_id is not None:
        return "all but one module"
    before = part.read(True)
    if (rewritten := rewrite(before)) == content:
        return None
    after = parts_in(rewritten, "", legacy, lenient=False)[0].read(True)
    if has_data(before) and not has_data(after):
        return "its recorded data"
    if str(before.module) != str(after.module):
        return "a part of the module"
    if part.envelope and _as_proto(before) != _as_proto(after):
        return "what its proto holds beside the module"
    # The readers pass over comments and the lines of a log, so only the text itself can tell.
    words = _STRING_COMMENT_OR_WORD.findall
    if not identify(memoryview(content)) and not set(words(content)) <= set(words(rewritten)):
        return "its comments or other text"
    return None


def _as_proto(snapshot: Snapshot) -> bytes:
    from hlokit.formats.proto.snapshots import natural_envelope, write_snapshot

    return b"".join(write_snapshot(snapshot, natural_envelope(snapshot)))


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
            warnings.warn(HloNote(f"the snapshot's {lost} is left out, {reason}"), stacklevel=2)
        if not takes_same:
            return module
        kept = Snapshot(module, source.arguments, device_arguments=source.device_arguments)
        kept.result, kept.proto_fields = source.result if gives_same else None, source.proto_fields
        kept.execution_platform = source.execution_platform
        return kept


def _signature(module: Module) -> tuple[list[object], object]:
    return [each.shape.plain for each in module.entry.parameters], module.entry.root.shape.plain
