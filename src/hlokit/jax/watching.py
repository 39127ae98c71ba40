"""`watch`: a training step that saves and explains the first call that goes wrong."""

from __future__ import annotations

import functools
import itertools
import os
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hlokit.backends.interface import RunOptions
from hlokit.debug.nonfinite import NonFinite, search
from hlokit.errors import HloError, HloWarning, RunError, printable
from hlokit.formats.atomic import StrPath, unused_name
from hlokit.formats.files import blaming
from hlokit.formats.saving import save
from hlokit.ir.snapshot import Snapshot
from hlokit.jax.capturing import record_result, snapshot_of
from hlokit.jax.staging import Arguments, Staged, by_devices, held
from hlokit.jax.updates import returning_updates, updates_to
from hlokit.replay.inputs import choose_inputs

_REPLAY_SECONDS = 600  # a NaN can keep a loop from ending


class WatchError(RunError):
    """A watched function was stopped at a call, which is saved."""

    call: int = 0
    """Which call it was, counting from 0."""
    arguments: Arguments = ((), {})
    """That call's `(args, kwargs)`, with copies in place of donated arrays."""
    snapshot: Snapshot | None = None
    """None only if JAX cannot trace the function."""
    path: Path | None = None
    """Where the snapshot was saved, or None if it could not be."""
    previous_path: Path | None = None
    """Where the call before was saved. It is None without `when`, and at the first call."""
    _details = ""

    def __str__(self) -> str:
        return f"{self.message}\n{self._details}".rstrip()


class NaNError(WatchError):
    """A watched function returned a NaN, or left one in its state. The message has the cause."""

    finding: NonFinite | None = None
    """Where the NaN was made, or None if the replay could not tell."""


class _Call(NamedTuple):
    number: int
    arguments: Arguments
    updated: Sequence[str]  # the paths of the arrays that it replaced in its arguments


def watch(
    f: Callable[..., Any], folder: StrPath, when: Callable[[Any], object] | None = None
) -> Callable[..., Any]:
    """Returns a function that calls `f`, and raises `NaNError` if any output holds a NaN.

    State that `f` updates in place, as an NNX step does, counts as output. That call is first saved
    in `folder` as a snapshot, and replayed to find the cause. Each call waits for its result, and
    first copies the arrays that `f` may take as donated.

    If `when(result)` is true, it raises `WatchError`. With `when`, the call before is saved too, so
    its arguments are held for one call longer.
    """
    staged = Staged(f, "watch")
    import jax

    if not (when is None or callable(when)):
        raise HloError(f"`when` must be a function of the result, not a {type(when).__name__}")
    with blaming(os.fspath(folder)):  # now, and not after hours of training
        os.makedirs(folder, exist_ok=True)
    name, calls = str(getattr(f, "__name__", type(f).__name__)), itertools.count()
    stem = Path(folder).absolute() / re.sub(r"\W", "_", name)[:100]
    previous: _Call | None = None

    @functools.wraps(f, updated=())
    def watched(*args: Any, **kwargs: Any) -> Any:
        nonlocal previous
        arguments = staged.spared((args, kwargs))
        before = jax.tree.leaves((args, kwargs)) if staged.is_plain else None
        outputs = f(*args, **kwargs)
        updates = {} if before is None else updates_to(f, (args, kwargs), before)
        call, leaves = _Call(next(calls), arguments, list(updates)), jax.tree.leaves(outputs)
        staged.require_concrete(leaves)
        earlier, previous = previous, call if when else None
        which = f"call {call.number} of {printable(name)}"
        if _has_nan([*leaves, *updates.values()]):
            error: WatchError = NaNError(f"{which} {_named(outputs, updates)}")
        elif when and when(outputs):
            error = WatchError(f"{which} meets the condition")
        else:
            return outputs
        error.call, error.arguments = call.number, arguments
        everything = {"result": outputs, "updated": updates} if updates else outputs
        error._details = "\n".join(_look_into(error, f, call, earlier, everything, stem))
        raise error

    return watched


def _has_nan(leaves: Sequence[Any]) -> bool:
    import jax

    flags = [_nan_test()([leaves[at] for at in places]) for places in by_devices(leaves)]
    others = (each for each in leaves if not isinstance(each, jax.Array))
    numbers = (
        each for each in others if isinstance(each, float | complex | np.ndarray | np.generic)
    )
    return any(flags) or any(np.any(each != each) for each in numbers)


@functools.cache
def _nan_test() -> Any:
    import jax
    import jax.numpy as jnp

    def has_nan(array: Any) -> Any:
        if array.dtype in (jnp.float32, jnp.float64):
            # Magnitudes cannot cancel, and XLA:CPU sums floats faster than it reduces predicates.
            return jnp.isnan(jnp.abs(array).sum())
        return jnp.isnan(array).any()

    def any_nan(arrays: list[Any]) -> Any:
        inexact = (each for each in arrays if jnp.issubdtype(each.dtype, jnp.inexact))
        return jnp.array(list(map(has_nan, inexact)), bool).any()

    return jax.jit(any_nan)


def _named(outputs: Any, updates: dict[str, Any]) -> str:
    import jax

    returned = (path for path, leaf in jax.tree.leaves_with_path(outputs) if _has_nan([leaf]))
    bad = [f"returned a NaN in result{jax.tree_util.keystr(path)}" for path in returned]
    bad += [f"left a NaN in {path}" for path, leaf in updates.items() if _has_nan([leaf])]
    return printable(bad[0]) + (f" and {len(bad) - 1} more" if bad[1:] else "")


def _look_into(
    error: WatchError,
    f: Callable[..., Any],
    call: _Call,
    earlier: _Call | None,
    outputs: Any,
    stem: Path,
) -> list[str]:
    """Fills in the error, and gives its further lines. No failure here may hide it."""
    try:
        snapshot = error.snapshot = _snapshot(f, call)
        record_result(snapshot, held(outputs))
    except Exception as failure:  # it is the user's code that is traced
        error.__cause__ = failure
        if error.snapshot is None:
            return [
                "The call could not be captured, so only the error's `arguments` holds it. Give "
                "`watch` a function that `jax.jit` can trace."
            ]
    try:
        error.path = _saved(snapshot, stem, call)
        lines = [f"The call is saved as {error.path}"]
    except HloError as failure:
        lines = [f"The call is only in the error's `snapshot`, as saving failed: {failure.message}"]
    try:
        if earlier:  # its result may have been donated since, so it has none
            error.previous_path = _saved(_snapshot(f, earlier), stem, earlier)
            lines.append(f"The call before is saved as {error.previous_path}")
    except Exception as failure:
        lines.append(f"The call before could not be saved: {getattr(failure, 'message', failure)}")
    return [_cause(error, snapshot), *lines] if isinstance(error, NaNError) else lines


def _snapshot(f: Callable[..., Any], call: _Call) -> Snapshot:
    whole = returning_updates(f, call.updated) if call.updated else f
    traced, data = Staged(whole, "watch").trace(call.arguments)
    return snapshot_of(traced.lower(), data)


def _saved(snapshot: Snapshot, stem: Path, call: _Call) -> Path:
    path = unused_name(Path(f"{stem}.{call.number}"), ".snapshot.pb")
    save(snapshot, path)
    return path


def _cause(error: NaNError, snapshot: Snapshot) -> str:
    options = RunOptions(timeout=_REPLAY_SECONDS)
    try:
        with warnings.catch_warnings(action="ignore", category=HloWarning):
            found = search(snapshot, choose_inputs(snapshot), ["nan"], options, following=["inf"])
    except (HloError, MemoryError) as failure:
        return f"The replay failed: {getattr(failure, 'message', 'out of memory')}"
    error.finding = found if found and found.reaches_result and found.cause != "recorded" else None
    return str(found or "A replay on the builtin engine returns no NaN: try `hlo bisect`.")
