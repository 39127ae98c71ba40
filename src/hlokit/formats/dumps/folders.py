"""Finding the files that hold HLO, among all that a compiler or a profiler writes."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

from hlokit.errors import HloError, HloWarning
from hlokit.formats.atomic import StrPath
from hlokit.formats.dumps.names import read_name
from hlokit.formats.files import blaming
from hlokit.formats.reading import RIEGELI, holds_hlo

_NEVER_HLO = (".ll", ".o", ".ptx", ".debug_options")  # most of a dump, so not worth opening


def is_folder(path: StrPath) -> bool:
    return path != "-" and os.path.isdir(path)


def hlo_files(folder: StrPath) -> list[Path]:
    """The files that hold HLO, sorted by path.

    Where the folder has some of its own, its subfolders give only what XLA or the profiler wrote.
    """
    found: list[Path] = []
    riegeli: list[Path] = []
    has_own = False
    with blaming(os.fspath(folder)):
        os.scandir(folder).close()  # walk() would pass over an error in silence
        for depth, (place, subfolders, names) in enumerate(os.walk(folder)):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            for name in names:
                if name.endswith(".riegeli"):
                    riegeli.append(Path(place, name))
                elif not name.endswith(_NEVER_HLO) and (not has_own or _is_dumped(name)):
                    found += filter(holds_hlo, [Path(place, name)])
            has_own |= not depth and bool(found)
        if not found:
            raise HloError(RIEGELI if riegeli else "this folder holds no HLO files")
    if riegeli and (lost := set(map(_compilation, riegeli)) - set(map(_compilation, found))):
        message = f"modules are left out ({len(lost)}), since {RIEGELI}"
        warnings.warn(HloWarning(message, file=os.fspath(folder)), stacklevel=2)
    return sorted(found)


def _is_dumped(name: str) -> bool:
    return name.endswith(".xplane.pb") or read_name(name).stage is not None


def _compilation(file: Path) -> tuple[Path, str]:
    return file.parent, read_name(file.name).stem
