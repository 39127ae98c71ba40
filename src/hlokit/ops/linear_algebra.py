"""Whole-array numerics: FFT, factorisation, solving and batch normalisation."""

from __future__ import annotations

from hlokit.ir.op import Attribute, Kind
from hlokit.ops.registry import (
    declare,
    declared,
    flag,
    numbered,
)

_BATCH_NORM = (
    Attribute("epsilon", Kind.FLOAT, "epsilon"),
    Attribute("feature_index", Kind.INT, "feature_index"),
)

declare(
    "fft",
    1,
    Attribute("fft_type", Kind.CHOICE, "fft_type", choices=numbered("FFT IFFT RFFT IRFFT")),
    Attribute("fft_length", Kind.INTS, "fft_length"),
)(declared)
declare("cholesky", 1, flag("lower", "cholesky_options.lower"))(declared)
declare(
    "triangular-solve",
    2,
    *(
        flag(name, f"triangular_solve_options.{name}")
        for name in ("left_side", "lower", "unit_diagonal")
    ),
    Attribute(
        "transpose_a",
        Kind.CHOICE,
        "triangular_solve_options.transpose_a",
        "TRANSPOSE_INVALID",
        choices=numbered("TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT"),
    ),
)(declared)
declare("batch-norm-training", 3, *_BATCH_NORM)(declared)
declare("batch-norm-inference batch-norm-grad", 5, *_BATCH_NORM)(declared)
