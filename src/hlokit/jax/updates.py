"""The arrays that a call replaces inside its arguments, as an NNX step does in its model."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from hlokit.jax.staging import Arguments


def updates_to(
    f: Callable[..., Any], arguments: Arguments, before: Sequence[Any]
) -> dict[str, Any]:
    """By path. `before` has the leaves that the arguments had before the call."""
    import jax

    known = set(map(id, before))

    def is_new(leaf: Any) -> bool:
        if not isinstance(leaf, jax.Array) or id(leaf) in known:
            return False
        return isinstance(leaf, jax.core.Tracer) or not leaf.is_deleted()

    if not any(map(is_new, jax.tree.leaves(arguments))):
        return {}
    return {path: leaf for path, leaf in _by_path(f, arguments).items() if is_new(leaf)}


def returning_updates(
    f: Callable[..., Any], paths: Sequence[str] | None = None
) -> Callable[..., Any]:
    """Without these among its outputs, a traced step would lose its whole backward pass.

    With no `paths` they are all that the call replaces, and if there are none it is as `f`.
    """
    import jax

    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        before = jax.tree.leaves((args, kwargs))
        result = f(*args, **kwargs)
        if paths is not None:
            after = _by_path(f, (args, kwargs))
            return {"result": result, "updated": {path: after[path] for path in paths}}
        updated = updates_to(f, (args, kwargs), before)
        return {"result": result, "updated": updated} if updated else result

    return call


def _by_path(f: Callable[..., Any], arguments: Arguments) -> dict[str, Any]:
    import jax

    args, kwargs = arguments
    try:
        named = inspect.signature(f).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        named = {"args": args, "kwargs": kwargs}
    return {
        name + jax.tree_util.keystr(path): leaf
        for name, value in named.items()
        for path, leaf in jax.tree.leaves_with_path(value)
    }
