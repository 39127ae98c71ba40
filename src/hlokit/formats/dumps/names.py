"""What the name of a dump file says: `[TIME.]module_0006.jit_step[.cl_BUILD].STAGE.txt`."""

from __future__ import annotations

import re
from typing import NamedTuple

BEFORE, AFTER = "before_optimizations", "after_optimizations"

_SUFFIX = re.compile(r"(?:\.hlo)?(?:\.(?:txt|pb|pbtxt|json|riegeli))?(?:\.gz)?\Z")
_STEM = re.compile(r"(?:\d+\.)?module_(\d{1,18})(?:\.(?!cl_\d+\Z)(.+?))?(?:\.cl_\d+)?")
_CALLS = (
    (re.compile(r"(.+)\.snapshot\.(-?\d+)"), AFTER),  # by the id of the run
    (re.compile(r"(.+)\.execution_(\d+)\.hlo_snapshot"), AFTER),
    (re.compile(r"(.+)\.execution_(\d+)\.hlo_unoptimized_snapshot"), BEFORE),
)
# TensorFlow's snapshot has the module as it was given, and no number of a compilation.
_UNNUMBERED_CALL = re.compile(r"(module_(?!\d+\.)(.+))\.execution_(\d+)\.hlo_snapshot")
# A module's name may have dots and numbers in it, so the forms that are surest come first.
_STAGES = (
    re.compile(r"(.+)\.(\d{4,}\.(?:[^.]*\.)?after_.+\.before_.*)"),  # between two passes
    re.compile(r"(.+?)\.(?:sm_\d+\.)?(?:[^.]*[cgt]pu_)?(after_optimizations)"),
    re.compile(r"(.+)\.(\d{4}\.copy-insertion\.[^.]+)"),  # its steps begin with "after_" too
    re.compile(r"(.+)\.((?:after|before)_[^.]+)"),
)
_OTHER_STAGES = (
    re.compile(r"(.+)\.(\d{4}\.(?!cl_\d)[^.\d][^.]*\.[^.]+)"),  # within a pass
    re.compile(r"(.+)\.([^.\d][^.]*)"),
)
_TF_FUNCTION = re.compile(r"a_inference_(.+)_\d+__.*")
_DECORATION = re.compile(r"__Xla[A-Z].*|(?:\.\d+)+\Z")


class FileName(NamedTuple):
    stem: str  # which the files of one compilation share
    number: int | None = None  # XLA's id of the compilation
    module: str = ""  # which XLA leaves out if it is long
    stage: str | None = None
    run: int | None = None  # of a snapshot: it rises from call to call


def read_name(name: str) -> FileName:
    bare = _SUFFIX.sub("", name, count=1)
    if match := _UNNUMBERED_CALL.fullmatch(bare):
        return FileName(match[1], None, match[2], BEFORE, int(match[3]))
    for pattern, stage in _CALLS:
        if match := pattern.fullmatch(bare):
            return _with_stem(match[1], stage, int(match[2]))
    for pattern in _STAGES:
        if match := pattern.fullmatch(bare):
            return _with_stem(match[1], match[2])
    for pattern in _OTHER_STAGES:
        if (match := pattern.fullmatch(bare)) and _STEM.fullmatch(match[1]):
            return _with_stem(match[1], match[2])
    return FileName(name)


def program_name(module: str) -> str:
    """Without what TensorFlow, PyTorch/XLA and old JAX add anew to each compilation's name."""
    if function := _TF_FUNCTION.fullmatch(module):
        return function[1]
    return _DECORATION.sub("", module, count=1) or module


def stage_order(stage: str | None) -> tuple[int, int, str]:
    """A key that follows compilation, as far as names tell."""
    stage = stage or ""
    if step := re.match(r"\d+", stage):
        return 1, int(step[0]), stage
    if stage in (BEFORE, AFTER):
        return (0 if stage == BEFORE else 3), 0, stage
    is_late = stage.startswith((AFTER, "after_codegen"))
    return (4, 0, stage) if is_late else (2, 0, stage)


def _with_stem(stem: str, stage: str, run: int | None = None) -> FileName:
    if match := _STEM.fullmatch(stem):
        return FileName(f"module_{match[1]}", int(match[1]), match[2] or "", stage, run)
    return FileName(stem, None, "", stage, run)
