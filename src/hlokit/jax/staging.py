"""Any function as JAX stages it: which arguments are data, and what they are lowered to.

The few private attributes of JAX that this package needs are all read here.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hlokit.errors import HloError
from hlokit.isolation import require_jaxlib

Arguments = tuple[tuple[Any, ...], dict[str, Any]]  # positional, and by keyword


class Staged:
    """A jitted function as it is, or a plain one whose arguments are static but for arrays."""

    def __init__(self, function: Callable[..., Any], purpose: str) -> None:
        require_jaxlib(f"hlokit.jax.{purpose}")
        import jax

        if not callable(function):
            raise HloError(f"{purpose} takes a function, not a {type(function).__name__}")
        self._purpose = purpose
        self.is_plain = not isinstance(function, _set_up_jax())
        self._jitted: Any = jax.jit(_with_constants(function)) if self.is_plain else function

    def trace(self, arguments: Arguments) -> tuple[Any, Arguments]:
        """JAX's `Traced`, and the arguments that its compiled form takes."""
        import jax

        self.require_concrete(jax.tree.leaves(arguments))
        args, kwargs = held(arguments) if self.is_plain else arguments
        info = self._jitted._jit_info
        static = _positions(info.static_argnums, args)
        return self._jitted.trace(*args, **kwargs), (
            tuple(each for at, each in enumerate(args) if at not in static),
            {name: each for name, each in kwargs.items() if name not in info.static_argnames},
        )

    def require_concrete(self, leaves: Sequence[Any]) -> None:
        import jax

        if any(isinstance(each, jax.core.Tracer) for each in leaves):
            raise HloError(
                f"hlokit.jax.{self._purpose} needs real arrays, so it cannot be inside jit, grad, "
                "vmap or scan: apply it to the outermost function"
            )

    def spared(self, arguments: Arguments) -> Arguments:
        """The arguments, with copies of the arrays that a call may destroy. A plain function may
        hand any of them to a jitted one that takes them as donated."""
        import jax

        args, kwargs = arguments
        info = self._jitted._jit_info
        if not (self.is_plain or info.donate_argnums or info.donate_argnames):
            return arguments
        donated = _positions(info.donate_argnums, args) | set(info.donate_argnames)
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        keys = [key for key in given if self.is_plain or key in donated]
        leaves, tree = jax.tree.flatten([given[key] for key in keys])
        self.require_concrete(leaves)
        given.update(zip(keys, tree.unflatten(map_together(_copier(), leaves))))
        return tuple(given[at] for at in range(len(args))), {name: given[name] for name in kwargs}


def map_together(function: Callable[[list[Any]], Any], leaves: Sequence[Any]) -> list[Any]:
    """Replaces the JAX arrays among `leaves`. One call serves all that are on the same devices,
    because each call costs more than the work on a small array."""
    mapped = list(leaves)
    for places in by_devices(leaves):
        for at, result in zip(places, function([leaves[at] for at in places])):
            mapped[at] = result
    return mapped


def by_devices(leaves: Sequence[Any]) -> list[list[int]]:
    """The positions of JAX arrays, in groups that one jitted call can take."""
    import jax

    groups: dict[Any, list[int]] = {}
    for at, each in enumerate(leaves):
        if isinstance(each, jax.Array):
            groups.setdefault((each.sharding._device_assignment, each.committed), []).append(at)
    return list(groups.values())


def passed(lowered: Any, data: Arguments) -> list[Any]:
    """The value of each array parameter. JAX drops the arguments that nothing
    reads, and may pass closed-over arrays ahead of the others."""
    import jax

    lowering = lowered._lowering
    values = [*lowering.const_args, *jax.tree.leaves(data)]
    if lowering.compile_args["mut"] is not None or any(isinstance(v, jax.Ref) for v in values):
        raise HloError("a snapshot cannot hold a jax.Ref: pass its array in, and return it")
    return [values[at] for at in sorted(lowering.compile_args["kept_var_idx"])]


@contextlib.contextmanager
def describing_a_tpu() -> Iterator[None]:
    """Tells kernels that ask that the chip is a v5e, unless the user's abstract mesh names one."""
    import jax
    from jax.experimental.pallas import tpu as pltpu

    mesh = described = jax.sharding.get_abstract_mesh()
    if not pltpu.is_tpu_device():
        device = jax.sharding.AbstractDevice("TPU v5 lite", 1, "tpu")
        described = jax.sharding.AbstractMesh((), (), abstract_device=device)
    with jax.sharding.use_abstract_mesh(described) if mesh.empty else contextlib.nullcontext():
        chip = pltpu.get_tpu_info() if pltpu.is_tpu_device() else None
        chip = chip or pltpu.get_tpu_info_for_chip(pltpu.ChipVersion.TPU_V5E, 1)
        # Inside a mesh of real devices, JAX looks the chip up by the kind of those.
        registry = sys.modules[type(chip).__module__].registry
        kind, before = jax.devices()[0].device_kind, dict(registry)
        registry.setdefault(kind, lambda: chip)
        try:
            yield
        finally:
            if kind not in before:
                del registry[kind]
            pltpu.get_tpu_info.cache_clear()


def compiled_with(lowered: Any, program: Any) -> Any:
    """JAX's `Compiled`, for another program of the same signature. JAX's caches keep their own."""
    lowered = copy.copy(lowered)
    lowering = lowered._lowering = copy.copy(lowered._lowering)
    lowering._hlo, lowering._executable = program, None
    return lowered.compile()


class _Constant:
    """A leaf that is not an array, as a pytree with no leaves. What cannot be hashed may have
    changed, so it equals nothing else."""

    def __init__(self, value: Any) -> None:
        self.value = value
        # The text tells 0.0 from -0.0, and the type 1 from True.
        self._key: Any = (type(value), repr(value) if isinstance(value, float | complex) else value)
        try:
            hash(self._key)
        except TypeError:
            self._key = object()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self._key == other._key


def _held(leaf: Any) -> Any:
    import jax

    if isinstance(leaf, np.ndarray | np.generic):
        return _Constant(leaf) if leaf.dtype.kind in "OSUMm" else leaf
    return leaf if isinstance(leaf, jax.Array | jax.ShapeDtypeStruct | jax.Ref) else _Constant(leaf)


def held(tree: Any) -> Any:
    """The tree with only its arrays as leaves. An Equinox model also has functions and flags."""
    import jax

    return jax.tree.map(_held, tree)


def released(tree: Any) -> Any:
    import jax

    return jax.tree.map(
        lambda each: each.value if isinstance(each, _Constant) else each,
        tree,
        is_leaf=lambda each: isinstance(each, _Constant),
    )


def _with_constants(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function, updated=())  # JAX names the module and parameters after it
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = released((args, kwargs))
        return held(function(*args, **kwargs))

    return call


def _positions(numbers: Sequence[int], args: Sequence[Any]) -> set[Any]:
    return {at + len(args) if at < 0 else at for at in numbers}


@functools.cache
def _copier() -> Any:
    import jax

    return jax.jit(lambda arrays: [each.copy() for each in arrays])


@functools.cache
def _set_up_jax() -> type:
    """Gives the type of a jitted function."""
    import jax
    from jax.extend import source_info_util

    jax.tree_util.register_static(_Constant)
    source_info_util.register_exclusion(os.path.dirname(__file__))  # from the user's stacks
    return type(jax.jit(abs))
