"""`run`, `compile` and `run_devices`: verify, choose the backend, check the arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from hlokit.analysis.interpreted import interpreted_kernel
from hlokit.analysis.paths import parameter_paths
from hlokit.backends.interface import Backend, DevicesExecutable, Executable, RunOptions
from hlokit.custom_calls.mosaic import is_kernel
from hlokit.errors import HloError, RunError, suggestion
from hlokit.formats.sources import Source, as_module, as_snapshot
from hlokit.ir.computation import Computation
from hlokit.ir.devices import require_devices
from hlokit.ir.module import Module
from hlokit.ir.shape_check import conform, note_narrowed
from hlokit.ir.symbolic import symbolic_text
from hlokit.ir.value import Value
from hlokit.ops import OPS
from hlokit.units import counted
from hlokit.verifier import verify

BACKENDS = ("builtin", "xla")


def run(
    module: Source,
    *arguments: Value,
    backend: str | Backend = "builtin",
    options: RunOptions | None = None,
) -> Value:
    """Verifies a module, runs it once on `arguments`, and returns its result.

    A snapshot brings its own arguments, unless others are given. `run` compiles only what will
    repay the time within this run. For many calls, use `compile`.
    """
    module, arguments = unpack(module, arguments)
    checked = argument_checker(module)(arguments)
    return compile_once(module, backend, options)(*checked)


def compile(
    module: Source, backend: str | Backend = "builtin", options: RunOptions | None = None
) -> Executable:
    """Prepares a module for many calls, and returns a function of its arguments.

    It does more work in advance than `run`, so that each call is faster. Later edits to the module
    do not change the function.
    """
    options = options or RunOptions()
    module = as_module(module).clone()
    if symbolic_text(module):
        return _for_each_size(module, lambda sized: compile(sized, backend, options))
    module = _runnable(module, options)
    return _checking(module, options, backend_named(backend).compile(module, options))


def _for_each_size(module: Module, build: Callable[[Module], Executable]) -> Executable:
    """A program with symbolic dimensions is compiled when a call first brings new sizes."""
    import numpy as np

    built: dict[object, Executable] = {}

    def call(*arguments: Value) -> Value:
        if (sizes := tuple(map(np.shape, arguments))) not in built:
            built[sizes] = build(_sized(module, arguments))
        return built[sizes](*arguments)

    return call


def _sized(module: Module, arguments: Sequence[Value]) -> Module:
    if not (arguments and symbolic_text(module)):
        return module
    from hlokit.formats.sizing import with_sizes

    return with_sizes(module, *arguments)


def unpack(source: Source, arguments: Sequence[Value] = ()) -> tuple[Module, tuple[Value, ...]]:
    """The module, and the arguments for a run on one device: those given, or else a snapshot's."""
    snapshot = as_snapshot(source, with_data=not arguments)
    module, devices = snapshot.module, snapshot.device_arguments
    if arguments or snapshot.arguments is not None or not devices:
        module = _sized(module, arguments := arguments or snapshot.arguments or ())
        return module, argument_checker(module)(arguments) if arguments else ()
    from hlokit.replay.inputs import choose_inputs

    whole, *others = choose_inputs(snapshot).devices
    if others:
        message = f"'{module.name}' runs on {len(devices)} devices: use run_devices"
        raise RunError(message, file=module.source.file)
    return module, whole


def compile_once(module: Module, backend: str | Backend, options: RunOptions | None) -> Executable:
    options = options or RunOptions()
    module = _runnable(module, options)
    chosen = backend_named(backend)
    compiler = getattr(chosen, "compile_once", chosen.compile)
    return _checking(module, options, compiler(module, options))


def run_devices(
    module: Source,
    device_arguments: Sequence[Sequence[Value]] | None = None,
    backend: str | Backend = "builtin",
    options: RunOptions | None = None,
    replicas: int | None = None,
    partitions: int | None = None,
) -> list[Value]:
    """Runs a module on several devices, and returns a list with the result of each.

    `device_arguments` has the arguments of each device, at index `replica * partitions +
    partition`. A count that is not given is taken from the module. If the module says 1, the count
    is worked out from its collectives and the number of devices. A snapshot brings its own
    arguments, unless others are given.
    """
    from hlokit.analysis.sharding.counts import divide_devices
    from hlokit.replay import sharded

    snapshot = as_snapshot(module)
    module = snapshot.module
    if device_arguments is None:
        device_arguments = snapshot.device_arguments or [snapshot.arguments or ()]
    count = len(device_arguments)
    if replicas is partitions is None and module["replica_count"] == module["num_partitions"] == 1:
        verify(module, allow_mixed_precision=True)  # its instructions are about to be read
    replicas, partitions = divide_devices(module, count, replicas, partitions)
    # Before partitioning, a module runs on whole arrays, though XLA gives it shards.
    is_spmd = replicas == 1 and count == partitions > 1
    if is_spmd and sharded.takes_shards(module, device_arguments[0], count):
        whole = sharded.join_arguments(module, device_arguments)
        result = run(module, *whole, backend=backend, options=options)
        return sharded.split_results(module, result, count)
    return compile_devices(module, backend, options, replicas, partitions)(device_arguments)


def compile_devices(
    module: Module,
    backend: str | Backend,
    options: RunOptions | None,
    replicas: int,
    partitions: int,
) -> DevicesExecutable:
    if min(replicas, partitions) < 1:
        raise RunError("there must be at least one replica and one partition")
    require_devices(replicas * partitions, module.source.file)
    options = options or RunOptions()
    module = _runnable(module, options)
    chosen = backend_named(backend)
    if not hasattr(chosen, "compile_devices"):
        raise RunError(f"{type(chosen).__name__} cannot run a module on several devices")
    executable: DevicesExecutable = chosen.compile_devices(module, options, replicas, partitions)
    executable = _reporting(module, options, executable, replicas, partitions)
    check = argument_checker(module)

    def call(device_arguments: Sequence[Sequence[Value]]) -> list[Value]:
        if len(device_arguments) != replicas * partitions:
            raise RunError(
                f"{replicas} replicas of {partitions} partitions are {replicas * partitions} "
                f"devices, but there are arguments for {len(device_arguments)}"
            )
        return executable([check(arguments) for arguments in device_arguments])

    return call


def backend_named(
    backend: str | Backend, *, tier: str | None = None, threads: int | None = None, **xla: Any
) -> Backend:
    """Each backend takes the settings that it has. One that is already made keeps its own."""
    if backend == "builtin":
        from hlokit.backends.builtin.backend import BuiltinBackend

        chosen = BuiltinBackend(threads=threads)
        return dataclasses.replace(chosen, tier=tier) if tier else chosen
    if backend == "xla":
        from hlokit.backends.xla.backend import XlaBackend

        return XlaBackend(threads=threads, **xla)
    if isinstance(backend, str):
        hint = suggestion(backend, BACKENDS) or f"; there are {' and '.join(BACKENDS)}"
        raise HloError(f"there is no backend '{backend}'{hint}")
    return backend


def backend_name(backend: str | Backend) -> str:
    """Of one that is made already, its `name`, or else its class's without "Backend"."""
    name = backend if isinstance(backend, str) else type(backend).__name__
    if isinstance(own := getattr(backend, "name", None), str):
        return own
    return name.removesuffix("Backend").lower() or name


def argument_checker(module: Module) -> Callable[[Sequence[Value]], tuple[Value, ...]]:
    entry = module.entry
    parameters = [
        (each.shape, f"parameter {each['number']} ({path or repr(each.name)})", each)
        for each, path in zip(entry.parameters, parameter_paths(module))
    ]

    def check(arguments: Sequence[Value]) -> tuple[Value, ...]:
        if len(arguments) != len(parameters):
            missing = parameters[len(arguments) : len(arguments) + 1]
            detail = "".join(f": {what}, {shape}, has no value" for shape, what, _ in missing)
            raise RunError(
                f"'{module.name}' takes {counted(len(parameters), 'argument')}, "
                f"but got {len(arguments)}{detail}",
                **module.source.locate(entry.position),
            )
        narrowed: list[str] = []
        pairs = zip(arguments, parameters)
        checked = tuple(conform(value, *parameter, narrowed=narrowed) for value, parameter in pairs)
        note_narrowed(narrowed)
        return checked

    return check


def _checking(module: Module, options: RunOptions, executable: Executable) -> Executable:
    check = argument_checker(module)
    reporting = _reporting(module, options, lambda devices: [executable(*devices[0])], 1, 1)
    return lambda *arguments: reporting([check(arguments)])[0]


def _reporting(
    module: Module, options: RunOptions, run: DevicesExecutable, replicas: int, partitions: int
) -> DevicesExecutable:
    """With a check for memory that a Pallas kernel never wrote."""
    if options.on_finding is None or not any(
        is_kernel(each) or interpreted_kernel(each) for each in module.instructions()
    ):
        return run
    from hlokit.replay.unwritten import UnwrittenMemory

    return UnwrittenMemory(module, options, replicas, partitions).reporting(run)


def _runnable(module: Module, options: RunOptions) -> Module:
    """The module, verified; or a copy of it with fake data in the constants that have none."""
    verify(module, allow_mixed_precision=True)
    elided = []
    for computation in module.reachable():
        for each in computation.instructions:
            opcode = each.op.opcode
            if opcode == "constant" and each["literal"].is_elided:
                elided.append(each)
            elif opcode not in OPS:
                raise RunError(f"'{each.name}' has the unknown opcode {opcode}", **each.locate())
            elif unknown := each["unknown_attributes"]:
                raise RunError(
                    f"'{each.name}' has the unknown attribute {unknown[0][0]}, "
                    "which may change its result",
                    **each.locate(),
                )
            elif opcode == "scaled-dot":
                _check_scales(module, computation)
    if not elided:
        return module
    if not options.fake_constants:
        raise RunError(
            f"the dump leaves out the data of constant '{elided[0].name}'"
            + (f" and of {len(elided) - 1} more" if elided[1:] else "")
            + ": dump again with --xla_dump_large_constants, or use --fake-data",
            **elided[0].locate(),
        )
    from hlokit.fake_data.arguments import with_fake_constants

    return with_fake_constants(module, options.seed, options.max_memory)


def _check_scales(module: Module, computation: Computation) -> None:
    from hlokit.custom_calls.block_scaling import refuse_tiled_scales

    for caller in module.call_graph()[computation]:
        refuse_tiled_scales(caller)
