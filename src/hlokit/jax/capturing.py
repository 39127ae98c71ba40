"""`capture`: one call of a JAX function, as a snapshot."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlokit.analysis.products import is_product
from hlokit.errors import HloError, HloWarning
from hlokit.formats.stablehlo import from_program
from hlokit.ir.shape import Shape
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Array, Value, build_value
from hlokit.jax.staging import Arguments, Staged, describing_a_tpu, passed
from hlokit.jax.updates import returning_updates

_RAISED = re.compile(r"[\w.]*(?:Error|Exception): ")


def capture(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Snapshot:
    """Calls `f` once under `jax.jit`, and returns its module, arguments and result.

    The module is as JAX hands it to XLA, with source lines and the paths of parameters and
    outputs. Of a plain function's arguments, only arrays become parameters. Donated arrays are
    copied first, so the caller keeps them. If an argument is a `jax.ShapeDtypeStruct`, nothing
    runs, and the snapshot has only the module. Where `f` trains its arguments in place, as an NNX
    step does, the result is `{"result": ..., "updated": ...}`.

    With `platform="tpu"`, the module is lowered for a TPU, Pallas kernels included. Where there is
    none, the snapshot has no result, and kernels that ask for their chip are told of a v5e. If `f`
    itself has a parameter called `platform`, it gets the keyword, as it gets all others.
    """
    staged = Staged(f, "capture")
    import jax

    if isinstance(platform := kwargs.get("platform"), str) and _is_ours(f, platform):
        del kwargs["platform"]
        if platform not in ("cpu", "gpu", "tpu"):
            raise HloError(f"the platform must be cpu, gpu or tpu, not '{platform}'")
        if platform != jax.default_backend():
            with describing_a_tpu() if platform == "tpu" else contextlib.nullcontext():
                platforms = (platform.replace("gpu", "cuda"),)
                lowered, data = _lowered(f, staged, (args, kwargs), lowering_platforms=platforms)
            return snapshot_of(lowered, data)
    # Only the outermost `jit` donates, and around a plain function that is ours.
    arguments = (args, kwargs) if staged.is_plain else staged.spared((args, kwargs))
    lowered, data = _lowered(f, staged, arguments)
    snapshot = snapshot_of(lowered, data)
    if snapshot.arguments is not None:
        try:
            outputs = jax.block_until_ready(lowered.compile()(*data[0], **data[1]))
        except (jax.errors.JaxRuntimeError, ValueError) as error:  # that call is worth keeping
            # A callback's error comes with its whole traceback.
            lines = str(error).strip().split("\n")
            reason = next(filter(_RAISED.match, reversed(lines)), lines[0])
            message = f"the snapshot has no result, because the call failed: {reason}"
            warnings.warn(HloWarning(message), stacklevel=2)
        else:
            record_result(snapshot, outputs)
    return snapshot


def _lowered(
    f: Callable[..., Any], staged: Staged, arguments: Arguments, **how: Any
) -> tuple[Any, Arguments]:
    """NNX writes back even state that is unchanged, so updates count only if they take products."""
    whole = Staged(returning_updates(f), "capture") if staged.is_plain else staged
    traced, data = whole.trace(arguments)
    lowered = traced.lower(**how)
    if whole is staged or not (isinstance(traced.out_info, dict) and "updated" in traced.out_info):
        return lowered, data

    def products(each: Any) -> int:
        return sum(map(is_product, from_program(each.compiler_ir("stablehlo")).instructions()))

    return max(staged.trace(arguments)[0].lower(**how), lowered, key=products), data


def _is_ours(f: Callable[..., Any], platform: str) -> bool:
    """Whether the keyword is meant for `capture`. With `**kwargs`, `f` gets all but "tpu"."""
    try:
        parameters = inspect.signature(f).parameters
    except (TypeError, ValueError):
        return True
    if "platform" in parameters:
        return isinstance(f, functools.partial) and "platform" in f.keywords
    return platform == "tpu" or all(x.kind is not x.VAR_KEYWORD for x in parameters.values())


def snapshot_of(lowered: Any, data: Arguments) -> Snapshot:
    import jax

    module = from_program(lowered.compiler_ir("stablehlo"))
    values = passed(lowered, data)
    if any(isinstance(each, jax.ShapeDtypeStruct) for each in jax.tree.leaves(data)):
        return Snapshot(module)
    shape = Shape.tuple_of(each.shape for each in module.entry.parameters)
    return Snapshot(module, _as_value(shape, values))


def record_result(snapshot: Snapshot, outputs: Any) -> None:
    import jax

    leaves = jax.tree.leaves(outputs)
    snapshot.result = _as_value(snapshot.module.entry.root.shape, leaves)
    devices = (each for leaf in leaves if isinstance(leaf, jax.Array) for each in leaf.devices())
    snapshot.execution_platform = next((each.platform for each in devices), jax.default_backend())


def _as_value(shape: Shape, leaves: Sequence[Any]) -> Value:
    """With the tokens that JAX adds for ordered effects."""
    if len(leaves) != sum(leaf.is_array for _, leaf in shape.leaves()):
        raise HloError(f"JAX's {len(leaves)} arrays do not make up {shape}")
    remaining = iter(leaves)
    return build_value(shape, lambda leaf: _on_host(next(remaining), leaf))


def _on_host(value: Any, shape: Shape) -> Array:
    """A copy, because JAX may reuse the memory of a donated array."""
    import jax

    dtype = shape.element_type.dtype
    if isinstance(value, jax.Array):
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        if not (value.is_fully_addressable or value.is_fully_replicated):
            raise HloError("a snapshot cannot hold an array that has shards in other processes")
    if getattr(value, "dtype", None) == jax.dtypes.float0:  # the tangent of an integer has no data
        return np.zeros(shape.dimensions, dtype)
    return np.array(value, dtype, order="C")
