"""`watch`: a training step that saves and explains the first call that returns a NaN."""

from __future__ import annotations

import functools
import itertools
import os
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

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
from hlokit.replay.inputs import choose_inputs

_REPLAY_SECONDS = 600  # a NaN can keep a loop from ending


class NaNError(RunError):
    """A watched function returned a NaN. The message gives the cause."""

    call: int = 0
    """Which call it was, counting from 0."""
    arguments: Arguments = ((), {})
    """That call's `(args, kwargs)`, with copies in place of donated arrays."""
    snapshot: Snapshot | None = None
    """None only if JAX cannot trace the function."""
    path: Path | None = None
    """Where the snapshot was saved, or None if it could not be."""
    finding: NonFinite | None = None
    """Where the NaN was made, or None if the replay could not tell."""
    _details = ""

    def __str__(self) -> str:
        return f"{self.message}\n{self._details}".rstrip()


def watch(f: Callable[..., Any], folder: StrPath) -> Callable[..., Any]:
    """Returns a function that calls `f`, and raises `NaNError` if any output holds a NaN.

    That call is first saved in `folder` as a snapshot, and replayed to find the cause. Each call
    waits for its result, and first copies the arrays that `f` may take as donated.
    """
    staged = Staged(f, "watch")
    import jax

    with blaming(os.fspath(folder)):  # now, and not after hours of training
        os.makedirs(folder, exist_ok=True)
    place, calls = Path(folder).absolute(), itertools.count()
    name = str(getattr(f, "__name__", type(f).__name__))

    @functools.wraps(f, updated=())
    def watched(*args: Any, **kwargs: Any) -> Any:
        arguments = staged.spared((args, kwargs))
        outputs = f(*args, **kwargs)
        call, leaves = next(calls), jax.tree.leaves(outputs)
        staged.require_concrete(leaves)
        if not _has_nan(leaves):
            return outputs
        error = NaNError(f"call {call} of {printable(name)} returned a NaN in {_named(outputs)}")
        error.call, error.arguments = call, arguments
        stem = re.sub(r"\W", "_", name)[:100]
        error._details = "\n".join(_look_into(error, staged, outputs, place, f"{stem}.{call}"))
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


def _named(outputs: Any) -> str:
    import jax

    bad = [path for path, leaf in jax.tree.leaves_with_path(outputs) if _has_nan([leaf])]
    more = f" and {len(bad) - 1} more" if bad[1:] else ""
    return f"result{printable(jax.tree_util.keystr(bad[0]))}{more}"


def _look_into(error: NaNError, staged: Staged, outputs: Any, folder: Path, stem: str) -> list[str]:
    """Fills in the error, and gives its further lines. No failure here may hide the NaN."""
    try:
        traced, data = staged.trace(error.arguments)
        snapshot = error.snapshot = snapshot_of(traced.lower(), data)
        record_result(snapshot, held(outputs))
    except Exception as failure:  # it is the user's code that is traced
        error.__cause__ = failure
        if error.snapshot is None:
            return [
                "The call could not be captured, so only the error's `arguments` holds it. Give "
                "`watch` a function that `jax.jit` can trace."
            ]
    path = unused_name(folder / stem, ".snapshot.pb")
    try:
        save(snapshot, path)
        error.path, saved = path, f"The call is saved as {path}"
    except HloError as failure:
        saved = f"The call is only in the error's `snapshot`, as saving failed: {failure.message}"
    return [_cause(error, snapshot), saved]


def _cause(error: NaNError, snapshot: Snapshot) -> str:
    options = RunOptions(timeout=_REPLAY_SECONDS)
    try:
        with warnings.catch_warnings(action="ignore", category=HloWarning):
            found = search(snapshot, choose_inputs(snapshot), ["nan"], options, following=["inf"])
    except (HloError, MemoryError) as failure:
        return f"The replay failed: {getattr(failure, 'message', 'out of memory')}"
    error.finding = found if found and found.reaches_result and found.cause != "recorded" else None
    return str(found or "A replay on the builtin engine returns no NaN: try `hlo bisect`.")
