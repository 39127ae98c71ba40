"""The worker's side of the XLA backend: all here runs in the process that holds jaxlib.

That may be another environment, with an older jaxlib, so running imports only JAX and NumPy.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.extend.backend
import jaxlib
import numpy as np
from jax.interpreters.mlir import ir, make_ir_context
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import xla_client

from hlokit.backends.xla.jobs import Cluster, Job, Setup
from hlokit.errors import RunError
from hlokit.isolation import ask_caller

if TYPE_CHECKING:
    from hlokit.backends.xla.chips import Destination
    from hlokit.formats.mlir.signature import Requests
    from hlokit.ir.value import Array

_jax = xla_client._xla
_OLDEST = (0, 10, 2)
_OLDEST_ELSEWHERE = (0, 4, 38)
# The pipeline of the CPU and the GPU, then the pass as XLA names it, and as libtpu does.
_PARTITIONERS = ("spmd-partitioner", "spmd-partitioning", "tpu-spmd-partitioning")
# What XLA can generate code without. Names that a version or a platform lacks do no harm.
_OPTIONAL_PASSES = (
    "algsimp constant_folding cse reshape-mover transpose-folding batch-dot-simplification "
    "simplify-sorts permutation_sort_simplifier simplify-conditional simplify-while-loops "
    "while-loop-invariant-code-motion while-loop-constant-sinking simplify-fp-conversions "
    "topk-rewriter gemv-rewriter cpu-all-reduce-combiner "
    "fusion cpu_multi_output_fusion multi_output_fusion small-while-loop-hoisting"
).split()
_EXACT_CODE: dict[str, bool | int | str] = {
    "xla_backend_optimization_level": 0,
    "xla_allow_excess_precision": False,
    "xla_cpu_enable_fast_math": False,
}

_programs: dict[int, _Program] = {}
_swapped_in: list[bytes] = []
_imagined: list[Any] = []  # devices that serve only to compile for


def configure(setup: Setup) -> str:
    """Gives the version of jaxlib."""
    if jax.__version_info__ < (oldest := _OLDEST_ELSEWHERE if setup.python else _OLDEST):
        raise RunError(
            f"the XLA backend needs jax {'.'.join(map(str, oldest))} or later, not "
            f"{jax.__version__}: pip install --upgrade jax jaxlib"
        )
    jax.config.update("jax_enable_x64", True)
    if hasattr(jax.config, "jax_num_cpu_devices"):
        jax.config.update("jax_num_cpu_devices", setup.local_devices)
    else:
        os.environ["XLA_FLAGS"] += f" --xla_force_host_platform_device_count={setup.local_devices}"
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return str(jaxlib.__version__)


def join(cluster: Cluster) -> None:
    jax.distributed.initialize(
        cluster.coordinator,
        cluster.num_processes,
        cluster.process_id,
        cluster_detection_method="deactivate",
        # The caller keeps the time, and has the clearer message.
        initialization_timeout=int(cluster.timeout) + 60,
        coordinator_bind_address=cluster.coordinator if cluster.is_loopback else None,
    )
    if cluster.is_loopback:  # or the collectives would listen on the machine's public address
        from jax._src import distributed, xla_bridge

        client = distributed.global_state.client
        collectives = _jax.make_gloo_tcp_collectives(client, hostname="127.0.0.1")
        factory = functools.partial(xla_bridge.make_cpu_client, collectives=collectives)
        jax.extend.backend.register_backend_factory("cpu", factory, fail_quietly=False)


def leave() -> None:
    jax.distributed.shutdown()


def open_platform(platform: str) -> None:
    try:
        jax.devices(platform)
    except (RuntimeError, AssertionError) as error:
        raise RunError(
            f"XLA has no platform '{platform}' here, which takes a device and JAX's plugin for it "
            f"(as in pip install 'jax[{'tpu' if platform == 'tpu' else 'cuda13'}]'): {error}"
        ) from None


def compile(key: int, job: Job, platform: str, forgotten: Sequence[int]) -> list[list[bytes]]:
    """Of a job on whole arrays, gives the `OpSharding` protos of the parameters and the outputs."""
    for each in forgotten:
        _programs.pop(each, None)
    _load_kernels(job)
    _programs[key] = _Program(job, platform)
    if not job.is_whole:
        return []
    executable = _programs[key].executable
    sides = (executable.get_parameter_shardings(), executable.get_output_shardings())
    return [[each.SerializeToString() for each in side or ()] for side in sides]


def _load_kernels(job: Job) -> None:
    """JAX does it while tracing. Without it these targets crash, or are unknown."""
    if re.search(b"lapack_|blas_", proto := job.finished or job.module):
        from jaxlib import lapack

        lapack._lapack.initialize()
    if b"_csr_" in proto:
        importlib.import_module("jax.experimental.sparse")


def run(key: int, arguments: Sequence[Sequence[Array]]) -> list[list[Array]]:
    return _programs[key].run(arguments)


def imagine(chip: Destination, count: int) -> None:
    """Describes the devices that `compile_only` compiles for."""
    from jax.experimental.topologies import get_topology_desc

    configure(Setup("cpu", "", None, count, None, ""))
    if chip.platform == "cpu":
        devices = jax.devices()
    elif chip.platform == "tpu":
        devices = get_topology_desc(chip.description, "tpu", **chip.topology_options()).devices
    else:
        row = f"1x1x{count}"
        devices = get_topology_desc(
            "", "cuda", target_config=chip.description, topology=row
        ).devices
    if len(devices) < count:
        raise RunError(
            f"the module needs {count} devices, but {chip.description} has {len(devices)}"
        )
    _imagined[:] = devices[:count]


def compile_only(job: Job, requests: Requests, folder: str, each_pass: bool) -> None:
    """The result is left in the dump, which alone holds its buffer assignment."""
    from hlokit.formats.mlir.conversion import add_requests, stablehlo_of_proto

    options = _options(job, _imagined)
    dump = {"to": folder, "hlo_as_proto": True, "large_constants": True}
    if each_pass:
        dump |= {"hlo_as_text": True, "hlo_pass_re": ".*"}
    options.env_option_overrides = [(f"xla_dump_{name}", value) for name, value in dump.items()]
    client, devices = _imagined[0].client, xla_client.DeviceList(tuple(_imagined))
    with make_ir_context():
        if client.platform == "cpu":  # its client cannot compile without loading
            _load_kernels(job)
            program = ir.Module.parse(_jax.mlir.hlo_to_stablehlo(job.module))
            add_requests(program, requests)
            client.compile_and_load(program, devices, options)
        else:  # a plugin takes only pure StableHLO
            code = stablehlo_of_proto(job.module, {}, requests, bytecode=True, locations=True)
            client.compile(ir.Module.parse(code), devices, options)


class _Program:
    def __init__(self, job: Job, platform: str) -> None:
        self.devices = _devices(platform, job.replicas * job.partitions)
        self.mesh = Mesh(np.array(self.devices), "devices")
        program, extra = _as_mlir(job.module), {}
        if job.callbacks:  # jaxlib takes them only with a parsed module
            program = ir.Module.parse(program, make_ir_context())
            numbered = enumerate(job.callbacks)
            extra["host_callbacks"] = [functools.partial(_call_back, *each) for each in numbered]
        client, options = self.devices[0].client, _options(job, self.devices)
        with _swapping_in(job.finished):
            if hasattr(client, "compile_and_load"):
                devices = xla_client.DeviceList(tuple(self.devices))
                self.executable = client.compile_and_load(program, devices, options, **extra)
            else:
                self.executable = client.compile(program, options, **extra)
        if job.max_memory is not None:
            _check_memory(self.executable, len(self.devices), job.max_memory)

    def run(self, arguments: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """Takes and gives a list of arrays for each device."""
        outputs = self.executable.execute_sharded(list(map(self._place, zip(*arguments))))
        results = list(map(self._collect, outputs.disassemble_into_single_device_arrays()))
        return [[pieces[at] for pieces in results] for at in range(len(self.devices))]

    def _place(self, pieces: Sequence[Array]) -> Any:
        """An array that claims to be replicated, and holds each device's own data."""
        own = [
            jax.device_put(piece, device)
            for piece, device in zip(pieces, self.devices)
            if device.process_index == jax.process_index()
        ]
        sharding = NamedSharding(self.mesh, PartitionSpec())
        return jax.make_array_from_single_device_arrays(pieces[0].shape, sharding, own)

    def _collect(self, shards: Sequence[Any]) -> list[Array]:
        """Each device's part of one output, those in other processes too."""
        pieces = [np.array(each, order="C") for each in shards]
        if len(pieces) == len(self.devices):
            return pieces
        from jax.experimental.multihost_utils import process_allgather

        own = np.stack(pieces)
        data = process_allgather(own.reshape(-1).view(np.uint8), tiled=True) if own.size else own
        everyone = np.array(data).view(own.dtype).reshape(len(self.devices), *own.shape[1:])
        return [everyone[at, ...] for at in range(len(everyone))]


def _as_mlir(proto: bytes) -> Any:
    if hasattr(_jax.mlir, "hlo_to_stablehlo"):
        return _jax.mlir.hlo_to_stablehlo(proto)
    return _jax.mlir.xla_computation_to_mlir_module(_jax.XlaComputation(proto))


def _call_back(number: int, is_answered: bool, *operands: Any) -> tuple[Any, ...]:
    """jaxlib gives None for a token, and wants None back. JAX puts a token first."""
    tokens = [each for each in operands if each is None]
    arrays = [np.array(each) for each in operands if each is not None and is_answered]
    return (*tokens, *(ask_caller(number, arrays) if is_answered else ()))


def _devices(platform: str, count: int) -> list[Any]:
    """An equal share from each process. A module for one device runs in every process."""
    if count == 1:
        return list(jax.local_devices(backend=platform)[:1])
    processes = range(jax.process_count(platform))
    share = count // len(processes)
    chosen = [each for at in processes for each in jax.local_devices(at, platform)[:share]]
    if len(chosen) < count:
        found = jax.device_count(platform)
        raise RunError(f"the module needs {count} devices, but XLA has {found} on {platform}")
    return chosen


def _options(job: Job, devices: list[Any]) -> Any:
    options = xla_client.CompileOptions()
    build = options.executable_build_options
    options.num_replicas, options.num_partitions = job.replicas, job.partitions
    ids = np.array([each.id for each in devices]).reshape(job.replicas, job.partitions)
    options.device_assignment = xla_client.DeviceAssignment.create(ids)
    build.use_spmd_partitioning = job.partitions > 1
    build.use_shardy_partitioner = job.uses_shardy
    if job.is_whole:
        build.allow_spmd_sharding_propagation_to_parameters = job.open_parameters
        build.allow_spmd_sharding_propagation_to_output = job.open_outputs
    disabled = [*filter(None, build.debug_options.xla_disable_hlo_passes.split(","))]
    if job.partitions > 1 and not job.is_whole:
        disabled += _PARTITIONERS
    if not job.optimize_hlo:
        disabled += _OPTIONAL_PASSES
    overrides = ({} if job.optimize_code else _EXACT_CODE) | dict(job.compiler_options)
    disabled += filter(None, str(overrides.pop("xla_disable_hlo_passes", "")).split(","))
    if disabled:
        build.debug_options.xla_disable_hlo_passes = ",".join(disabled)
    options.env_option_overrides = list(overrides.items())
    return options


@contextlib.contextmanager
def _swapping_in(finished: bytes | None) -> Iterator[None]:
    """Makes XLA generate code for `finished`, whatever its passes made of the module it got."""
    if finished is not None:
        _install_swap()
        _swapped_in.append(finished)
    try:
        yield
    finally:
        _swapped_in.clear()


@functools.cache
def _install_swap() -> None:
    from jax.extend import xla

    xla.register_hlo_module_transformation(
        lambda _: next(iter(_swapped_in), None),
        name="hlokit",
        stage=xla.PipelineStage.POST_SCHEDULER,
    )


def _check_memory(executable: Any, devices: int, limit: int) -> None:
    stats = executable.get_compiled_memory_stats()
    parts = (stats.argument_size_in_bytes, stats.output_size_in_bytes, stats.temp_size_in_bytes)
    if (needed := devices * (sum(parts) - stats.alias_size_in_bytes)) > limit:
        raise RunError(f"XLA needs {needed:,} bytes of memory, and the limit is {limit:,}")
