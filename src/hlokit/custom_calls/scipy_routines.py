"""SciPy's compiled BLAS and LAPACK, without the rest of `scipy.linalg`, whose import takes ten
times as long: longer than most runs."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any, Literal

import numpy as np

Library = Literal["blas", "lapack"]
_LETTERS = {"f": "s", "d": "d", "F": "c", "D": "z"}
_NAME = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
_POINTER = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def routine(library: Library, name: str, dtype: np.dtype[Any]) -> Any:
    """As `scipy.linalg.get_lapack_funcs` gives it."""
    return getattr(_extension(f"_f{library}", library), _LETTERS[dtype.char] + name)


@functools.cache
def address(name: str, dtype: np.dtype[Any]) -> int | None:
    """None if this SciPy does not publish it, or does not count with 32-bit integers."""
    module = "cython_blas" if name == "trsm" else "cython_lapack"
    try:
        capsule = _extension(module, module).__pyx_capi__[_LETTERS[dtype.char] + name]
    except (ImportError, AttributeError, KeyError):
        return None
    signature = _NAME(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    found: int = _POINTER(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    return found if b"int *" in signature else None


def load() -> None:
    _extension("_fblas", "blas")


def is_loaded() -> bool:
    """By us or by anyone else."""
    return _extension.cache_info().currsize > 0 or hasattr(sys.modules.get("scipy.linalg"), "solve")


@functools.cache
def _extension(name: str, public: str) -> ModuleType:
    import scipy  # which knows where its libraries are

    folders = [os.path.join(each, "linalg") for each in scipy.__path__]
    spec = PathFinder.find_spec(f"scipy.linalg.{name}", folders)
    if "scipy.linalg" in sys.modules or not (spec and spec.loader):  # a later SciPy may rename it
        return importlib.import_module(f"scipy.linalg.{public}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(spec.name, None)  # so that a later import also binds it in its package
    return module
