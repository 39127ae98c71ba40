"""LAPACK's routines on one matrix, as JAX's targets expose them. Results go by LAPACK's names.

A result that is left out is zero. SciPy links the library that jaxlib calls, so signs and
orders that the mathematics leaves open come out the same.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hlokit.custom_calls import scipy_routines
from hlokit.ir.value import Array

Results = dict[str, Any]
_BLOCK = 64  # with a workspace this many columns wide, LAPACK uses its blocked algorithms


def _call(routine: str, names: str, a: Array, *arguments: Any, **options: Any) -> Results:
    """Calls `routine` in the type of `a`. Where two are named, the second is for complex types."""
    name = routine.split()[-1 if a.dtype.kind == "c" else 0]
    function = scipy_routines.routine("lapack", name, a.dtype)
    return dict(zip(names.split(), function(*arguments, **options)))


def _workspace(a: Array) -> int:
    return (int(max(a.shape)) + _BLOCK + 2) * (_BLOCK + 2)


def potrf(a: Array, *, lower: bool) -> Results:
    return _call("potrf", "a info", a, a, lower=lower, clean=False)


def getrf(a: Array) -> Results:
    results = _call("getrf", "a ipiv info", a, a)
    return {**results, "ipiv": results["ipiv"] + 1}  # SciPy counts rows from 0


def geqrf(a: Array) -> Results:
    return _call("geqrf", "a tau work info", a, a, lwork=_workspace(a))


def geqp3(a: Array, jpvt: Array) -> Results:
    if jpvt.any():
        raise ValueError("columns that jpvt holds in place are not supported")
    return _call("geqp3", "a jpvt tau work info", a, a, lwork=_workspace(a))


def orgqr(a: Array, tau: Array) -> Results:
    if not tau.size:
        return {"a": np.eye(*a.shape)}
    return _call("orgqr ungqr", "a work info", a, a, tau, lwork=_workspace(a))


def ormqr(a: Array, tau: Array, c: Array, *, left: bool, transpose: bool) -> Results:
    if not tau.size:
        return {"c": c}
    operation = ("C" if a.dtype.kind == "c" else "T") if transpose else "N"
    reflectors = np.array(a[:, : tau.size], order="F")  # LAPACK writes to them while it works
    arguments = ("L" if left else "R", operation, reflectors, tau, c, _workspace(c))
    return _call("ormqr unmqr", "c work info", a, *arguments)


def gesdd(
    a: Array, *, job: str = "", full: int = 0, vectors: int = 0, routine: str = "gesdd"
) -> Results:
    job = job or (("A" if full else "S") if vectors else "N")  # the old target has two flags
    if not np.isfinite(a).all():
        return {"info": -4}
    options = {"compute_uv": job != "N", "full_matrices": job == "A"}
    results = _call(routine, "u s vt info", a, a, **options)
    return results if job != "N" else {"s": results["s"], "info": results["info"]}


def gesvd(a: Array, *, job: str) -> Results:
    return gesdd(a, job=job, routine="gesvd")


def syevd(a: Array, *, lower: bool, job: str = "V") -> Results:
    return _call("syevd heevd", "w a info", a, a, compute_v=job == "V", lower=lower)


def geev(a: Array, *, left_job: str, right_job: str) -> Results:
    if not np.isfinite(a).all():  # LAPACK would print a complaint, or never return
        return {"info": -4}
    wanted = {"vl": left_job == "V", "vr": right_job == "V"}
    names = "z vl vr info" if a.dtype.kind == "c" else "wr wi vl vr info"
    options = {f"compute_{name}": flag for name, flag in wanted.items()}
    results = _call("geev", names, a, a, lwork=_workspace(a), **options)
    for name, flag in wanted.items():
        if not flag:
            del results[name]
        elif "wi" in results:
            results[name] = _complex_vectors(results[name], results["wi"])
    return results


def _complex_vectors(packed: Array, imaginary: Array) -> Array:
    """LAPACK stores a conjugate pair of eigenvectors as two real columns."""
    vectors = packed.astype(np.result_type(packed, np.complex64))
    first = np.flatnonzero(imaginary[:-1] > 0)
    vectors[:, first] += 1j * packed[:, first + 1]
    vectors[:, first + 1] = vectors[:, first].conj()
    return vectors


def gees(a: Array, *, job: str, sort: str) -> Results:
    if sort != "N":
        raise ValueError("sorted eigenvalues need a selector, which the call cannot carry")
    names = f"a sdim {'z' if a.dtype.kind == 'c' else 'wr wi'} vs work info"
    results = _call("gees", names, a, lambda *_: 0, a, compute_v=job == "V", lwork=_workspace(a))
    return results if job == "V" else {**results, "vs": 0}


def gehrd(a: Array, *, low: int, high: int) -> Results:
    if not 1 <= low <= high <= len(a):
        raise ValueError(f"rows {low} to {high} are not within a matrix of {len(a)}")
    if len(a) == 1:
        return {"a": a}
    return _call("gehrd", "a tau info", a, a, low - 1, high - 1, lwork=_workspace(a))


def sytrd(a: Array, *, lower: bool) -> Results:
    if len(a) == 1:
        return {"a": a.real, "on": a[0].real}
    return _call("sytrd hetrd", "a on off tau info", a, a, lower=lower, lwork=_workspace(a))


def trsm(
    alpha: Array,
    a: Array,
    b: Array,
    *,
    left_side: int,
    lower: int,
    transpose: int,
    unit_diagonal: int,
) -> Results:
    solve = scipy_routines.routine("blas", "trsm", a.dtype)
    return {
        "b": solve(alpha, a, b, not left_side, lower, transpose, unit_diagonal) if b.size else b
    }


def gtsv(dl: Array, d: Array, du: Array, b: Array) -> Results:
    """The three diagonals have one length: `dl` starts with a spare element, `du` ends with one."""
    if len(d) == 1:
        return {"dl": dl, "d": d, "du": du, "b": b / d if d[0] else b, "info": d[0] == 0}
    results = _call("gtsv", "dl d du b info", d, dl[1:], d, du[:-1], b)
    results["dl"], results["du"] = np.r_[dl[:1], results["dl"]], np.r_[results["du"], du[-1:]]
    return results
