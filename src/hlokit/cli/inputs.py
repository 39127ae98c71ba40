"""The options of the commands that read HLO."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import click

from hlokit.cli.diagnostics import note
from hlokit.formats.atomic import require_writable
from hlokit.formats.dumps.choosing import Choice
from hlokit.formats.overwriting import refuse_overwriting
from hlokit.formats.picking import Reading as Reading

Command = TypeVar("Command", bound=Callable[..., Any])


_NO_FILES = ("output", *Choice._fields)
_OPTIONS = (
    click.option(
        "--module",
        metavar="NAME",
        help="Pick from a folder, a profile or a file of several, by name or number.",
    ),
    click.option(
        "--stage", metavar="STAGE", help="Such as before. By default, after optimization."
    ),
    click.option("--call", type=int, metavar="N", help="A recorded call, from 0; -1 is the last."),
    click.option(
        "--legacy", is_flag=True, help="Upgrade old forms of HLO that would be mistakes today."
    ),
    click.option(
        "--lenient",
        is_flag=True,
        help="Read an excerpt as far as it goes, and carry unknown opcodes and attributes through.",
    ),
)


def reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `load`'s arguments as options, which reach the command as one argument, `reading`."""

    @functools.wraps(command)
    def gathering(legacy: bool, lenient: bool, **given: Any) -> Any:
        choice = Choice(*map(given.pop, Choice._fields))
        if output := given.get("output"):
            _spare_options(output)
        return command(reading=Reading(legacy, lenient, choice, note, output), **given)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), gathering)


def _spare_options(output: str) -> None:
    """Before any work. An option may name a file to read, as --inputs and --load do."""
    require_writable(output)
    context = click.get_current_context()
    for option in context.command.params:
        is_free = isinstance(option, click.Option) and not isinstance(option.type, click.Choice)
        value = context.params.get(option.name or "")
        for each in value if isinstance(value, tuple) else [value]:
            if is_free and isinstance(each, str) and option.name not in _NO_FILES:
                refuse_overwriting(output, each)
