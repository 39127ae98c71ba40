"""What the commands that run a module share: options for its inputs and for its backend."""

from __future__ import annotations

import dataclasses
import functools
import runpy
from collections.abc import Callable, Sequence
from typing import Any

import click

from hlokit.backends.interface import Backend, RunOptions
from hlokit.cli.diagnostics import note
from hlokit.cli.inputs import Command
from hlokit.errors import HloError
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Value
from hlokit.replay.inputs import Inputs, choose_inputs, sized_for
from hlokit.replay.running import BACKENDS, backend_named
from hlokit.units import read_bytes

BACKEND = click.Choice(BACKENDS)
PLATFORM = click.Choice(["cpu", "gpu", "tpu"])
COUNT = click.IntRange(min=1)
_FILE = click.Path(exists=True, dir_okay=False)


def _bytes(text: str) -> int:
    if (size := read_bytes(text)) is None:
        raise click.BadParameter(f"'{text}' is not a size, such as 512M or 4G")
    return size


@dataclasses.dataclass(frozen=True)
class Settings:
    """The values of `running_options`."""

    inputs: tuple[str, ...]
    seed: int
    fake_data: bool
    infeed: tuple[str, ...]
    plugin: tuple[str, ...]
    stub_custom_calls: bool
    timeout: float | None
    max_memory: int | None
    replicas: int | None = None
    partitions: int | None = None
    tier: str | None = None
    threads: int | None = None
    platform: str = "cpu"

    @functools.cached_property
    def options(self) -> RunOptions:
        from hlokit.fake_data.arguments import FakeInfeed
        from hlokit.formats.arrays import load_arrays

        fed = [value for file in self.infeed for value in load_arrays(file)]
        return RunOptions(
            timeout=self.timeout,
            max_memory=self.max_memory,
            seed=self.seed,
            fake_constants=self.fake_data,
            stub_custom_calls=self.stub_custom_calls,
            infeed=fed if self.infeed else FakeInfeed(self.seed) if self.fake_data else None,
        )

    def backend(self, name: str, **xla_settings: Any) -> Backend:
        return backend_named(
            name, tier=self.tier, platform=self.platform, threads=self.threads, **xla_settings
        )

    def sides(
        self,
        backend: str | None,
        reference: str | None,
        python: str | None,
        *usual: Any,
        **xla: Any,
    ) -> tuple[Backend, Any]:
        """`python` serves the reference if that is XLA, or else the backend."""
        if python and not reference and backend != "xla":
            usual = ("xla", "xla")
        elif python and "xla" not in (backend or usual[0], reference):
            raise click.UsageError("--python needs --backend xla or --reference xla")
        backend, reference = backend or usual[0], reference or usual[1]
        ours = self.backend(backend, python=None if reference == "xla" else python, **xla)
        return ours, reference and self.backend(reference, python=python)

    def inputs_for(self, snapshot: Snapshot, *, quiet: bool = False) -> Inputs:
        """Says so if they are fake. They also fix the snapshot's symbolic dimensions."""
        snapshot.module = sized_for(snapshot, self.inputs).module
        inputs = choose_inputs(
            snapshot,
            self.inputs,
            seed=self.seed,
            replicas=self.replicas,
            partitions=self.partitions,
            max_memory=self.max_memory,
            timeout=self.timeout,
        )
        if inputs.origin == "fake" and not quiet:
            note(f"the arguments are fake data (--seed {self.seed}); --inputs gives real ones")
        return inputs

    def arguments_for(self, snapshot: Snapshot) -> tuple[Value, ...]:
        return self.inputs_for_one(snapshot).devices[0]

    def inputs_for_one(self, snapshot: Snapshot) -> Inputs:
        """For a command that works on one device."""
        inputs = self.inputs_for(snapshot)
        if len(devices := inputs.devices) > 1:
            raise HloError(
                f"this command works on one device, and the module runs on {len(devices)}: "
                "use the dump from before partitioning, or --replicas 1 --partitions 1",
                file=snapshot.module.source.file,
            )
        return inputs


def judging_options(command: Command) -> Command:
    """Adds the two backends of a hunt for a disagreement, and the tolerances."""
    side = functools.partial(click.option, type=BACKEND)
    command = python_option(tolerance_options(command))
    command = side("--reference", help="The judge.  [default: builtin]")(command)
    return side("--backend", help="The suspect.  [default: xla]")(command)


def tolerance_options(command: Command) -> Command:
    kind = click.FloatRange(min=0)
    absolute = "Absolute tolerance, in place of each element's own rounding."
    command = click.option("--atol", type=kind, help=absolute)(command)
    return click.option("--rtol", type=kind, help="Relative tolerance, likewise.")(command)


python_option = click.option(
    "--python",
    metavar="PATH",
    help="Compare with the jaxlib of this interpreter; with --backend xla alone, run on it.",
)
emulate_option = click.option(
    "--emulate",
    type=click.Choice(["tpu", "tf32"]),
    help="Round the operands of products as this hardware does.",
)

_OPTIONS = (
    click.option(
        "--inputs",
        "-i",
        multiple=True,
        type=_FILE,
        help="Arguments: .npy, .npz, safetensors, LiteralProto or a snapshot. Repeatable.",
    ),
    click.option("--seed", default=0, help="Seed of fake data and of rng."),
    click.option("--fake-data", is_flag=True, help="Also fake elided constants and the infeed."),
    click.option("--infeed", multiple=True, type=_FILE, help="Values for infeed and host recv."),
    click.option(
        "--plugin", multiple=True, type=_FILE, help="A Python file that registers custom calls."
    ),
    click.option("--stub-custom-calls", is_flag=True, help="Fake the results of unknown targets."),
    click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help="Stop a run after this long.",
    ),
    click.option(
        "--max-memory",
        type=_bytes,
        metavar="SIZE",
        help="Refuse a run that needs more, such as 4G.",
    ),
)
_ENGINE_OPTIONS = (
    click.option("--replicas", type=COUNT, metavar="N", help="In place of the module's count."),
    click.option("--partitions", type=COUNT, metavar="N", help="In place of the module's count."),
    click.option(
        "--tier", type=click.Choice(["auto", "numpy", "native"]), help="Of the builtin engine."
    ),
    click.option("--threads", type=COUNT, metavar="N", help="The most cores to use."),
    click.option("--platform", type=PLATFORM, default="cpu", help="Of the XLA backend."),
)


def running_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options of a run, which reach the command as one argument, `settings`."""
    return input_options(command, _ENGINE_OPTIONS)


def input_options(command: Callable[..., Any], more: Sequence[Any] = ()) -> Callable[..., Any]:
    """As `running_options`, for a command that chooses the engine and the devices itself."""
    names = [field.name for field in dataclasses.fields(Settings)][: len(_OPTIONS) + len(more)]

    @functools.wraps(command)
    def gathering(**given: Any) -> Any:
        settings = Settings(*map(given.pop, names))
        for file in settings.plugin:
            try:
                runpy.run_path(file)
            except Exception as error:
                raise HloError(
                    f"the plugin failed: {type(error).__name__}: {error}", file=file
                ) from error
        return command(settings=settings, **given)

    return functools.reduce(
        lambda inner, option: option(inner), reversed((*_OPTIONS, *more)), gathering
    )
