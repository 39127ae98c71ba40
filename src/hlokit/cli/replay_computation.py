"""`replay_computation`, with the flags and the output of XLA's tool of that name."""

from __future__ import annotations

import functools
from typing import Any

import click

from hlokit.cli.diagnostics import ReportingCommand, attempt_each, note
from hlokit.cli.output import echo
from hlokit.cli.running import BACKEND, COUNT, PLATFORM
from hlokit.errors import ParseError
from hlokit.formats.loading import load_snapshots
from hlokit.formats.picking import expand
from hlokit.formats.text.literal_printer import format_value
from hlokit.formats.text.parser import parse_shape
from hlokit.ir.shape import Shape
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value, shape_of
from hlokit.replay.running import backend_named
from hlokit.replay.xla_flags import Replayer

_SWITCHES = {
    "use_fake_data": (False, "Replay with fake arguments and constants."),
    "print_result": (True, "Print each result."),
    "generate_fake_infeed": (True, "Feed each infeed fake data of its own shape."),
    "generate_fake_outfeed": (True, "Accept each outfeed, whatever its shape."),
    "compile_only": (False, "Compile, but do not run."),
}


class _Command(ReportingCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # A switch takes a value only after "=", or it would swallow the file that follows it.
        bare = {f"--{name}": f"--{name}=true" for name in _SWITCHES}
        return super().parse_args(ctx, [bare.get(each, each) for each in args])


def _shape(text: str) -> Shape | None:
    try:
        return parse_shape(text) if text else None
    except ParseError as error:
        raise click.BadParameter(error.message) from None


def _switches(command: Any) -> Any:
    for name, (default, description) in reversed(_SWITCHES.items()):
        option = click.option(
            f"--{name}",
            type=bool,
            default=default,
            show_default=True,
            metavar="[=BOOL]",
            help=description,
        )
        command = option(command)
    return command


@click.command(cls=_Command)
@click.argument("files", nargs=-1, required=True)
@_switches
@click.option("--num_runs", type=COUNT, default=1, help="Times to run each module.")
@click.option("--fake_infeed_shape", type=_shape, metavar="SHAPE", help="Of the fake infeed.")
@click.option("--fake_outfeed_shape", type=_shape, metavar="SHAPE", help="Of the outfeed.")
@click.option("--intra_op_thread_pool_size", default=-1, help="Threads to use; by default, all.")
@click.option("--backend", type=BACKEND, default="builtin", help="What runs the modules.")
@click.option("--platform", type=PLATFORM, default="cpu", help="Of XLA.")
def main(
    files: tuple[str, ...],
    backend: str,
    platform: str,
    intra_op_thread_pool_size: int,
    print_result: bool,
    **flags: Any,
) -> None:
    """Replay HloSnapshots, HloProtos or HLO text, and print the results.

    FILES may include recordio_hlo_proto:FILE, a zlib-compressed TFRecord file of HloProtos.
    """
    threads = intra_op_thread_pool_size if intra_op_thread_pool_size > 0 else None
    replayer = Replayer(backend_named(backend, platform=platform, threads=threads), **flags)

    def replay_one(file: str, snapshot: Snapshot) -> None:
        outcome, name = replayer(snapshot), snapshot.module.name
        note(str(outcome._replace(backend=name)) if outcome.results else f"{file}: {name} compiles")
        if print_result and outcome.results:
            for result in outcome.results:
                echo(f"{file}: {name} :: {_typed(result)}")
            if snapshot.result is not None:
                echo(f"was {_typed(snapshot.result)}")

    def replay_file(file: str) -> bool:
        return attempt_each(load_snapshots(file), functools.partial(replay_one, file), file)

    if not attempt_each(files, lambda path: attempt_each(expand([path]), replay_file)):
        raise SystemExit(1)


def _typed(value: Value) -> str:
    return f"{shape_of(value)}:{format_value(value, full=True)}"
