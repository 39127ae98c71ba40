"""What the commands that read HLO share: their options, and folders as inputs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from hlokit.formats.loading import hlo_files

Command = TypeVar("Command", bound=Callable[..., Any])


def reading_options(command: Command) -> Command:
    """Adds `--legacy` and `--lenient`, which are `load`'s arguments of those names."""
    legacy = "Upgrade old forms of HLO that would be mistakes today."
    lenient = "Carry unknown opcodes and attributes through."
    command = click.option("--lenient", is_flag=True, help=lenient)(command)
    return click.option("--legacy", is_flag=True, help=legacy)(command)


def expand(paths: Iterable[str]) -> list[str]:
    """The paths, with each folder replaced by the HLO files in it."""
    return [
        str(file)
        for path in paths
        for file in (hlo_files(path) if path != "-" and os.path.isdir(path) else [path])
    ]
