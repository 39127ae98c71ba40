"""How every command reports errors and warnings: on standard error, with no traceback."""

from __future__ import annotations

import contextlib
import gc
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import click

from hlokit.cli.output import echo, echo_json
from hlokit.errors import HloError, HloWarning, UsageError, printable_lines
from hlokit.process import orderly_termination, strict_streams
from hlokit.reports import styled

Item = TypeVar("Item")
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def _as_ours(problem: BaseException) -> HloError | HloWarning:
    if isinstance(problem, HloError | HloWarning):
        return problem
    if isinstance(problem, OSError):
        file = None if problem.filename is None else str(problem.filename)
        return HloError(problem.strerror or str(problem), file=file)
    if isinstance(problem, click.ClickException):
        return HloError(problem.format_message())
    return HloError("out of memory")


def report(problem: HloError | HloWarning | OSError | MemoryError) -> None:
    problem = _as_ours(problem)
    label = f"{problem.severity}:"
    shown = styled(label, _COLOURS[problem.severity], "bold")
    echo(str(problem).replace(label, shown, 1), err=True)


def note(message: str) -> None:
    echo(f"note: {message}", err=True)


def attempt_each(
    items: Iterable[Item], work: Callable[[Item], object], file: str | None = None
) -> bool:
    """Whether all went well. A failure is reported, so that the others still get their turn."""
    is_fine = True
    for item in items:
        try:
            is_fine &= work(item) is not False
        except UsageError:
            raise
        except HloError as error:
            error.file = error.file or file
            report(error)
            is_fine = False
    return is_fine


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    """Shows warnings as they come, and turns a failure into its message and exit status."""

    shown: set[tuple[str, str | None]] = set()  # a command may run a module many times

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        warning = message if isinstance(message, HloWarning) else HloWarning(str(message))
        if (key := (warning.message, warning.file)) not in shown:
            shown.add(key)
            report(warning)

    with warnings.catch_warnings():
        warnings.simplefilter("always", HloWarning)
        warnings.showwarning = show
        try:
            yield
        except (HloError, OSError, MemoryError) as error:
            with contextlib.suppress(OSError):  # it may be standard error that failed
                report(error)
            raise SystemExit(2 if isinstance(error, UsageError) else 1) from None


class ReportingCommand(click.Command):
    """A program's top command."""

    def main(self, *arguments: Any, **settings: Any) -> Any:
        gc.set_threshold(100_000)  # a module is many objects, and few become garbage
        with strict_streams(), orderly_termination(), _reporting():
            return super().main(*arguments, **settings)

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except (HloError, OSError, MemoryError, click.ClickException) as error:
            if isinstance(error, click.ClickException):  # click prints it, and it may quote a name
                error.message = printable_lines(error.message)  # type: ignore[misc]
            if as_json:
                echo_json({"error": _as_ours(error)})
            raise
