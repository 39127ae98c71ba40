"""Ops that read or write at indices known only at run time."""

from __future__ import annotations

from hlokit.ir.op import Attribute, Kind
from hlokit.ops.registry import (
    TO_APPLY,
    at_least,
    declare,
    declared,
    flag,
)

_SORTED = flag("indices_are_sorted")

declare(
    "dynamic-slice", at_least(1), Attribute("dynamic_slice_sizes", Kind.INTS, "dynamic_slice_sizes")
)(declared)
declare("dynamic-update-slice", at_least(2))(declared)
declare(
    "gather",
    2,
    *(
        Attribute(name, Kind.INTS, f"gather_dimension_numbers.{name}")
        for name in ("offset_dims", "collapsed_slice_dims", "start_index_map")
    ),
    *(
        Attribute(name, Kind.INTS, f"gather_dimension_numbers.{name}", ())
        for name in ("operand_batching_dims", "start_indices_batching_dims")
    ),
    Attribute("index_vector_dim", Kind.INT, "gather_dimension_numbers.index_vector_dim"),
    Attribute("slice_sizes", Kind.INTS, "gather_slice_sizes"),
    _SORTED,
)(declared)
declare(
    "scatter",
    at_least(3),
    *(
        Attribute(name, Kind.INTS, f"scatter_dimension_numbers.{name}")
        for name in ("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims")
    ),
    *(
        Attribute(name, Kind.INTS, f"scatter_dimension_numbers.{name}", ())
        for name in ("input_batching_dims", "scatter_indices_batching_dims")
    ),
    Attribute("index_vector_dim", Kind.INT, "scatter_dimension_numbers.index_vector_dim"),
    _SORTED,
    flag("unique_indices"),
    TO_APPLY,
)(declared)
