"""What the compiler wrote beside a module. It is read with the module, and parsed if needed."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from hlokit.errors import HloError, HloWarning
from hlokit.formats.dumps.names import BEFORE, read_name
from hlokit.formats.files import blaming, read_content
from hlokit.ir.module import Module
from hlokit.ir.source import Sibling

_DEVICE = re.compile(rb'device_description_str\s*:\s*"([^"]*)"')


def read_siblings(module: Module, path: Path) -> None:
    has_report = module.source.text and module["is_scheduled"]  # a proto holds its own
    report = _first(_buffer_reports(path)) if has_report else None
    unoptimized = _first(_unoptimized(path))
    config = _first(_target_configs(path))
    named = config and _DEVICE.search(config.content)
    device = named[1].decode(errors="replace") if named else ""
    module.source = module.source._replace(
        buffer_report=report, unoptimized=unoptimized, device=device
    )


def _target_configs(path: Path) -> Iterator[Path]:
    own = read_name(path.name)
    for each in sorted(path.parent.glob("*.gpu_target_config.pbtxt*")) if own.stage else ():
        if read_name(each.name).stem == own.stem:
            yield each


def _buffer_reports(path: Path) -> list[Path]:
    stem = path.name.removesuffix(".gz").rpartition(".")[0]
    return [path.with_name(f"{stem}-buffer-assignment.txt{ending}") for ending in ("", ".gz")]


def _unoptimized(path: Path) -> Iterator[Path]:
    own = read_name(path.name)
    if own.stage not in (None, BEFORE):
        wanted = own._replace(stage=BEFORE, run=None)
        beside = sorted(path.parent.glob(f"*.{BEFORE}.*"))
        yield from (each for each in beside if read_name(each.name) == wanted)


def _first(paths: Iterable[Path]) -> Sibling | None:
    for file in map(str, filter(os.path.isfile, paths)):
        try:
            with blaming(file):
                return Sibling(file, read_content(file)[:])
        except HloError as error:
            warnings.warn(HloWarning(f"this is left out: {error.message}", file=file), stacklevel=2)
    return None
