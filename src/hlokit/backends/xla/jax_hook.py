"""Putting a pass inside JAX's own compiler. Unlike the backend, this is the caller's JAX."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from hlokit.formats.proto.modules import from_proto, to_proto
from hlokit.isolation import require_jaxlib
from hlokit.passes.pipeline import Pipeline, pass_name
from hlokit.passes.registry import Pass

_serials = itertools.count()


class Registration:
    """A pass that is in JAX's compiler, until `remove()` or the end of a `with` block."""

    def __init__(self, remove: Callable[[], None]) -> None:
        self.remove = remove

    def __enter__(self) -> Registration:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def register_jax_pass(
    function: Pass | str,
    *,
    after_scheduling: bool = False,
    platforms: str | Sequence[str] | None = None,
) -> Registration:
    """Makes XLA run a pass on every module that JAX compiles from now on.

    It runs after XLA's optimizations, so it sees fusions and layouts, and the module is verified
    before XLA gets it back. JAX's in-memory caches are cleared, here and on removal, so that
    functions which were already compiled follow.
    """
    require_jaxlib("register_jax_pass")
    import jax
    from jax.extend import xla

    pipeline = Pipeline(function, allow_mixed_precision=True)

    def transform(proto: bytes) -> bytes | None:
        module = from_proto(proto)
        return to_proto(module) if pipeline(module) else None

    def remove() -> None:
        xla.clear_hlo_module_transformation(name, stage=stage, platforms=platforms)
        jax.clear_caches()

    name = f"{pass_name(function)}.{next(_serials)}"
    stage = xla.PipelineStage["POST_SCHEDULER" if after_scheduling else "PRE_SCHEDULER"]
    xla.register_hlo_module_transformation(transform, name=name, stage=stage, platforms=platforms)
    jax.clear_caches()
    return Registration(remove)
