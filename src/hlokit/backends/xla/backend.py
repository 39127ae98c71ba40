"""`XlaBackend`: modules compiled and run by jaxlib, in a worker process."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import shutil
import warnings
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

from hlokit.analysis.sharding.counts import stated_partitions
from hlokit.analysis.sharding.partitioning import is_exit, is_whole
from hlokit.backends.interface import DevicesExecutable, Executable, RunOptions
from hlokit.backends.stand_ins import is_callback_transfer
from hlokit.backends.xla.host_calls import HostCalls
from hlokit.backends.xla.jobs import Cluster, Job, Setup
from hlokit.backends.xla.lowering import lower, stub_of
from hlokit.backends.xla.readiness import is_xlas_own, unfinished
from hlokit.backends.xla.sessions import Program, jaxlib_version
from hlokit.backends.xla.signature import Signature
from hlokit.errors import HloError, HloWarning, RunError
from hlokit.formats.files import blaming
from hlokit.formats.proto.modules import to_proto
from hlokit.ir.devices import require_devices
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shardy import uses_shardy
from hlokit.ir.value import Value
from hlokit.isolation import RejectedError

Passes = Literal["auto", "all", "required"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class XlaBackend:
    """Real XLA. It runs in a process of its own, so a crash or a hang is an `HloError`."""

    platform: str = "cpu"
    """"cpu", "gpu", "tpu", or the name of another installed plugin."""
    flags: str | Sequence[str] = ()
    """XLA's own flags. They follow those in `XLA_FLAGS`, and so override them."""
    compiler_options: Mapping[str, bool | int | str] = dataclasses.field(
        default_factory=dict, hash=False
    )
    """As `jax.jit` takes them. Unlike other flags, other options need no new process."""
    python: str | None = None
    """The interpreter of another environment, whose jaxlib is to run. It needs no hlokit."""
    threads: int | None = None
    """The size of XLA's thread pools on the CPU. By default, a thread for each core."""
    passes: Passes = "auto"
    """"auto" optimizes a module, unless XLA already has for this platform: that one runs as it
    stands. "all" optimizes any afresh. "required" runs only what code generation needs."""
    coordinator: str | None = None
    """`HOST:PORT` of process 0, to run across `num_processes`, of which this is `process_id`."""
    num_processes: int | None = None
    process_id: int | None = None
    join_timeout: float = 60
    """Seconds to wait for the other processes; `RunOptions.timeout` if that is less."""

    def __post_init__(self) -> None:
        if self.passes not in get_args(Passes):
            raise HloError(f"passes must be {' or '.join(get_args(Passes))}, not '{self.passes}'")
        if self.threads is not None and self.threads < 1:
            raise HloError(f"there must be at least one thread, not {self.threads}")
        if (self.coordinator, self.num_processes, self.process_id) == (None, None, None):
            return
        if self.coordinator is None or self.num_processes is None or self.process_id is None:
            raise HloError("a coordinator, a number of processes and a process id go together")
        if not re.fullmatch(r"\S+:\d{1,5}", self.coordinator):
            raise HloError(f"the coordinator must be HOST:PORT, not '{self.coordinator}'")
        if not 0 <= self.process_id < self.num_processes:
            raise HloError(f"{self.num_processes} processes have no id {self.process_id}")

    @property
    def version(self) -> str:
        """That of its jaxlib."""
        return jaxlib_version(self._setup(1, RunOptions()))

    @property
    def name(self) -> str:
        """What reports call it."""
        return "xla" if self.python is None else f"jaxlib {self.version}"

    @property
    def all_flags(self) -> str:
        """Those of `XLA_FLAGS`, and then its own."""
        own = self.flags if isinstance(self.flags, str) else " ".join(self.flags)
        return f"{os.environ.get('XLA_FLAGS', '')} {own}".strip()

    def compile(self, module: Module, options: RunOptions) -> Executable:
        """A module that was dumped before partitioning takes and gives whole arrays."""
        partitions = partitions_of(module)
        executable = self._compile(module, options, 1, partitions, whole=partitions > 1)
        return lambda *arguments: executable([arguments])[0]

    def compile_devices(
        self, module: Module, options: RunOptions, replicas: int, partitions: int
    ) -> DevicesExecutable:
        """With a coordinator, each process gives all devices' arguments and gets all results."""
        return self._compile(module, options, replicas, partitions, whole=False)

    def _compile(
        self, module: Module, options: RunOptions, replicas: int, partitions: int, *, whole: bool
    ) -> DevicesExecutable:
        require_devices(replicas * partitions, module.source.file)
        refuse_what_xla_cannot_do(module, options)
        host = HostCalls(module, options, self.platform)
        module = host.module
        setup = self._setup(replicas * partitions, options)
        file = module.source.file

        def build(prepared: Module, *, as_it_stands: bool) -> DevicesExecutable:
            prepared["replica_count"], prepared["num_partitions"] = replicas, partitions
            signature = Signature(prepared, keep_layouts=as_it_stands)
            entry = prepared.entry
            job = Job(
                module=to_proto(stub_of(prepared) if as_it_stands else prepared),
                finished=to_proto(prepared) if as_it_stands else None,
                replicas=replicas,
                partitions=partitions,
                is_whole=whole,
                uses_shardy=not as_it_stands and uses_shardy(prepared),
                open_parameters=left_open(module, "parameters", len(entry.parameters)),
                open_outputs=left_open(module, "output", len(entry.root.shape.tuple_shapes)),
                optimize_hlo=not as_it_stands and self.passes != "required",
                optimize_code=self.passes != "required",
                max_memory=options.max_memory,
                callbacks=host.answered,
                compiler_options=self._options(),
            )
            with blaming(file):
                program = Program(setup, job, module.name, options.timeout, host.answer)
            return functools.partial(_call, program, signature, file)

        if module["is_scheduled"] and self.passes != "all":
            obstacle = unfinished(module, self.platform)
            if call := host.rewritten:
                obstacle = f"'{call.name}' is replaced by a call into Python", call
            if not obstacle and self.passes == "auto" and not is_xlas_own(module, self.platform):
                obstacle = "nothing shows that XLA optimized it for this platform", None
            if obstacle is None:
                try:
                    return build(module.clone(), as_it_stands=True)
                except RejectedError as error:
                    obstacle = error.message, None
            _warn_of_rescheduling(module, *obstacle)
        return build(lower(module, self.platform), as_it_stands=False)

    def _options(self) -> tuple[tuple[str, bool | int | str], ...]:
        options = dict(self.compiler_options)
        if folder := options.get("xla_dump_to"):  # the worker may have started somewhere else
            options["xla_dump_to"] = os.path.abspath(str(folder))
        return tuple(options.items())

    def _setup(self, devices: int, options: RunOptions) -> Setup:
        cluster, processes = None, self.num_processes or 1
        if self.coordinator is not None:
            wait = min(self.join_timeout, options.timeout or self.join_timeout)
            cluster = Cluster(self.coordinator, processes, self.process_id or 0, wait)
        if devices > 1 and devices % processes:
            raise RunError(f"{devices} devices cannot be shared evenly by {processes} processes")
        flags = self.all_flags
        local_devices = max(devices // processes, 1) if self.platform == "cpu" else 1
        folder = os.getcwd() if flags else ""
        python = self.python and os.path.abspath(shutil.which(self.python) or self.python)
        return Setup(self.platform, flags, self.threads, local_devices, cluster, folder, python)


def partitions_of(module: Module) -> int:
    """Over how many devices XLA spreads a module that is given whole arrays."""
    # With no count in its header it can do without, but only the partitioner runs `shard_map`.
    is_spread = module["num_partitions"] > 1 or any(map(is_exit, module.instructions()))
    return stated_partitions(module) if is_spread and is_whole(module) else 1


def refuse_what_xla_cannot_do(
    module: Module, options: RunOptions, advice: str = "use the builtin backend"
) -> None:
    """XLA would ignore it, hang or crash. An option is refused only where it would matter."""
    if options.observer is not None:
        raise RunError(f"XLA cannot show instructions to an observer: {advice}")
    for computation in module.reachable():
        for each in computation:
            if reason := _refusal(each, options):
                raise RunError(f"'{each.name}': {reason}: {advice}", **each.locate())


def _refusal(instruction: Instruction, options: RunOptions) -> str | None:
    match instruction.opcode:
        case "infeed" | "outfeed":
            return f"jaxlib cannot serve an {instruction.opcode}"
        case "send" | "recv" if instruction["is_host_transfer"]:
            is_fed = options.infeed is not None or options.outfeed is not None
            if is_fed or not is_callback_transfer(instruction):
                return "the XLA backend cannot serve a host transfer"
        case "rng" if options.seed:
            return "XLA's rng takes no seed"
    return None


def _call(
    program: Program, signature: Signature, file: str | None, arguments: Sequence[Sequence[Value]]
) -> list[Value]:
    with blaming(file):
        results = program.run([signature.lower(each) for each in arguments])
    return [signature.lift(each) for each in results]


def left_open(module: Module, side: str, count: int) -> tuple[bool, ...]:
    """The header's flags, unless flattening the signature has changed what they count."""
    flags: tuple[bool, ...] = module[f"allow_spmd_sharding_propagation_to_{side}"]
    return flags if len(flags) in (1, count) else (False,)


def _warn_of_rescheduling(module: Module, reason: str, instruction: Instruction | None) -> None:
    place = instruction.locate() if instruction else {"file": module.source.file}
    message = f"XLA will schedule '{module.name}' anew, without its fusions: {reason}"
    warnings.warn(HloWarning(message, **place), stacklevel=2)
