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
        return isinstance(leaf, jax.Array) and id(leaf) not in known and not leaf.is_deleted()

    if not any(map(is_new, jax.tree.leaves(arguments))):
        return {}
    return {path: leaf for path, leaf in _by_path(f, arguments).items() if is_new(leaf)}


def returning_updates(f: Callable[..., Any], paths: Sequence[str]) -> Callable[..., Any]:
    """Without these among its outputs, a traced step would lose its whole backward pass."""

    @functools.wraps(f, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        result = f(*args, **kwargs)
        after = _by_path(f, (args, kwargs))
        return {"result": result, "updated": {path: after[path] for path in paths}}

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
