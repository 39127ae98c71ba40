"""`replay_computation`, with the flags and the output of XLA's tool of that name."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import click

from hlokit.backends.interface import Backend, RunOptions
from hlokit.cli.diagnostics import ReportingCommand, note, report
from hlokit.cli.output import echo
from hlokit.cli.results import show_timing, show_value
from hlokit.cli.running import BACKEND, COUNT, PLATFORM
from hlokit.errors import HloError, ParseError, RunError
from hlokit.fake_data.arguments import FakeInfeed
from hlokit.fake_data.values import fake_value
from hlokit.formats.loading import load_snapshots
from hlokit.formats.picking import expand
from hlokit.formats.saving import has_data
from hlokit.formats.text.parser import parse_shape
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value, shape_of
from hlokit.replay.inputs import choose_inputs
from hlokit.replay.running import backend_named
from hlokit.replay.timing import replay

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
    **flags: Any,
) -> None:
    """Replay HloSnapshots, HloProtos or HLO text, and print the results.

    FILES may include recordio_hlo_proto:FILE, a zlib-compressed TFRecord file of HloProtos.
    """
    failed = False
    threads = intra_op_thread_pool_size if intra_op_thread_pool_size > 0 else None
    replayer = _Replayer(backend_named(backend, platform=platform, threads=threads), **flags)
    for path in files:
        failed |= not _attempt(path, replayer.replay_path, path)
    if failed:
        raise SystemExit(1)


def _attempt(path: str, work: Any, *arguments: Any) -> bool:
    """Whether all went well. A failure is reported, so that the other inputs still run."""
    try:
        return work(*arguments) is not False
    except HloError as error:
        error.file = error.file or path
        report(error)
        return False


@dataclasses.dataclass(frozen=True)
class _Replayer:
    backend: Backend
    use_fake_data: bool
    print_result: bool
    generate_fake_infeed: bool
    generate_fake_outfeed: bool
    compile_only: bool
    num_runs: int
    fake_infeed_shape: Shape | None
    fake_outfeed_shape: Shape | None

    def replay_path(self, path: str) -> bool:
        return all([_attempt(file, self._replay_file, file) for file in expand([path])])  # noqa: C419

    def _replay_file(self, file: str) -> bool:
        return all([_attempt(file, self._replay, file, each) for each in load_snapshots(file)])  # noqa: C419

    def _replay(self, file: str, snapshot: Snapshot) -> None:
        module = snapshot.module
        if not (has_data(snapshot) or self.use_fake_data or self.compile_only):
            raise RunError("this input carries no data to replay with: pass --use_fake_data")
        inputs = choose_inputs(snapshot, fake=self.use_fake_data)
        options = RunOptions(
            fake_constants=self.use_fake_data or self.compile_only, **self._feeds(module)
        )
        outcome = replay(
            module, inputs, self.backend, options, 0 if self.compile_only else self.num_runs
        )
        if self.compile_only:
            note(f"{file}: {module.name} compiles")
            return
        note(show_timing(module.name, outcome))
        if self.print_result:
            for result in outcome.results:
                echo(f"{file}: {module.name} :: {_typed(result)}")
            if snapshot.result is not None:
                echo(f"was {_typed(snapshot.result)}")

    def _feeds(self, module: Module) -> dict[str, Any]:
        opcodes = {each.opcode for each in module.instructions()}
        feeds: dict[str, Any] = {}
        if not opcodes.isdisjoint(("infeed", "recv")):
            if self.fake_infeed_shape:
                feeds["infeed"] = itertools.repeat(fake_value(self.fake_infeed_shape, (0,)))
            elif self.generate_fake_infeed:
                feeds["infeed"] = FakeInfeed()
        for each in module.instructions():
            if each.opcode != "outfeed" or not each.operands:
                continue
            actual, stated = each.operands[0].shape, self.fake_outfeed_shape
            if stated and stated.plain is not actual.plain:
                message = f"'{each.name}' sends {actual}, but --fake_outfeed_shape is {stated}"
                raise RunError(message, **each.locate())
            if not (stated or self.generate_fake_outfeed):
                message = f"nothing takes what '{each.name}' sends: pass --generate_fake_outfeed"
                raise RunError(message, **each.locate())
        return feeds


def _typed(value: Value) -> str:
    return f"{shape_of(value)}:{show_value(value, full=True)}"
