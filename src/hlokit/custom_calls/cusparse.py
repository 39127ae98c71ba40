"""The products and conversions that `jax.experimental.sparse` calls, most of them cuSPARSE's.

A matrix is its values and two vectors of indices. In COO those are the rows and the columns. In
CSR they are the columns, and where each row starts.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable

from hlokit.custom_calls.config import read_config
from hlokit.custom_calls.expansion import Expander, result_shapes
from hlokit.custom_calls.gpu_arithmetic import widened
from hlokit.custom_calls.targets import Function, declare, expands, kernel
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.strings import to_bytes
from hlokit.ir.value import Array

# Whether each operation of cuSPARSE, and then of hipSPARSE, transposes.
_TRANSPOSES = {0: False, 1: True, 111: False, 112: True}
_OF_CPU = "cpu_csr_sparse_dense_ffi"


def _multiply(
    is_csr: bool,
    b: Expander,
    call: Instruction,
    values: Instruction,
    first: Instruction,
    second: Instruction,
    x: Instruction,
) -> list[Instruction]:
    shape = result_shapes(call)[0]
    rows, columns = _coordinates(is_csr, b, first, second)
    is_held = b.compare(rows, second.shape.size - 1, "LT") if is_csr else None
    is_of_gpu = call["custom_call_target"] != _OF_CPU
    if is_of_gpu and _is_transposed(call, x.shape.dimensions[0], shape.dimensions[0]):
        rows, columns = columns, rows
    taken = b.gather(
        *(widened(b, x), columns),
        offset_dims=range(1, x.shape.rank),
        collapsed_slice_dims=[0],
        start_index_map=[0],
        index_vector_dim=1,
        slice_sizes=(1, *x.shape.dimensions[1:]),
    )
    terms = b.multiply(taken, b.spread(widened(b, values), taken, [0]))
    if is_held is not None:
        terms = b.select(b.spread(is_held, terms, [0]), terms, 0)
    total = _add_at(b, shape.dimensions, rows, terms)
    return b.with_workspaces(call, [b.cast(total, shape.element_type)])


@expands(_OF_CPU, any_float=True)
def _multiply_on_cpu(
    b: Expander,
    call: Instruction,
    values: Instruction,
    starts: Instruction,
    columns: Instruction,
    x: Instruction,
) -> list[Instruction]:
    return _multiply(True, b, call, values, columns, starts, x)


def _to_dense(
    is_csr: bool,
    b: Expander,
    call: Instruction,
    values: Instruction,
    first: Instruction,
    second: Instruction,
) -> list[Instruction]:
    pairs = (b.reshape(i, shape=[i.shape.size, 1]) for i in _coordinates(is_csr, b, first, second))
    places = b.concatenate(*pairs, dimensions=1)
    return b.with_workspaces(call, [_add_at(b, result_shapes(call)[0].dimensions, places, values)])


def _from_dense(
    is_csr: bool, b: Expander, call: Instruction, matrix: Instruction
) -> list[Instruction]:
    """The first elements that are not zero, row by row. Room that is left over holds zeros."""
    shapes = result_shapes(call)
    room, index_type = shapes[0].size, shapes[1].element_type
    positions = matrix.shape.with_element_type(index_type).plain
    grids = (matrix, *(b.iota(iota_dimension=axis, shape=positions) for axis in (0, 1)))
    values, rows, columns = (b.reshape(each, shape=[matrix.shape.size]) for each in grids)
    is_held = b.compare(values, 0, "NE")
    counts = b.running_sum(b.cast(is_held, ElementType.S32), 0)
    slots = b.select(is_held, b.subtract(counts, 1), room)
    values, held_rows, columns = (_add_at(b, (room,), slots, x) for x in (values, rows, columns))
    if not is_csr:
        return b.with_workspaces(call, [values, held_rows, columns])
    is_kept = b.cast(b.compare(slots, room, "LT"), index_type)
    lengths = _add_at(b, (matrix.shape.dimensions[0] + 1,), b.add(rows, 1), is_kept)
    return b.with_workspaces(call, [values, columns, b.running_sum(lengths, 0)])


def _coordinates(
    is_csr: bool, b: Expander, first: Instruction, second: Instruction
) -> tuple[Instruction, Instruction]:
    """The row and column of each value. CSR's spare values get a row beyond the last."""
    if not is_csr:
        return first, second
    ends = b.slice(second, [(1, second.shape.size)])
    return b.running_sum(_add_at(b, first.shape.dimensions, ends, b.full(ends.shape, 1)), 0), first


def _add_at(
    b: Expander, sizes: tuple[int, ...], places: Instruction, terms: Instruction
) -> Instruction:
    """Sums, in an array of `sizes`. A term whose place lies outside it is dropped."""
    element_type, indexed = terms.shape.element_type, range(len(sizes) - terms.shape.rank + 1)
    return b.scatter(
        *(b.full(Shape.array(element_type, sizes)), places, terms),
        update_window_dims=range(1, terms.shape.rank),
        inserted_window_dims=indexed,
        scatter_dims_to_operand_dims=indexed,
        index_vector_dim=1,
        to_apply=b.combiner("add", element_type),
    )


def _is_transposed(call: Instruction, inputs: int, outputs: int) -> bool:
    """Older calls have a C struct: two types, the matrix's sizes, and last the operation."""
    name, text = call["custom_call_target"], call["backend_config"]
    if name.endswith("_v2"):
        return bool(read_config(text)["transpose"])
    data = to_bytes(read_config(text)["opaque"] if name.endswith("_ffi") else text)
    fields = struct.unpack_from(f"<{len(data) // 4}i", data)
    if len(fields) > 4 and fields[-1] in _TRANSPOSES:
        is_transposed = _TRANSPOSES[fields[-1]]
        if fields[2:4] == ((inputs, outputs) if is_transposed else (outputs, inputs)):
            return is_transposed
    raise NotImplementedError("its descriptor does not describe a product with one matrix")


@kernel("cusolver_csrlsvqr", "cusolver_csrlsvqr_ffi", platform="gpu")
def _solve(call: Instruction) -> Function:
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import splu

    def solve(values: Array, columns: Array, starts: Array, x: Array) -> Array:
        matrix = csr_array((values, columns, starts), shape=(len(x), len(x)), copy=True)
        matrix.check_format()  # or SciPy follows an index out of its arrays
        solution: Array = splu(matrix.tocsc()).solve(x)
        return solution

    return solve


def _register() -> None:
    operations: dict[str, Callable[..., list[Instruction]]] = {
        "matvec": _multiply,
        "matmat": _multiply,
        "todense": _to_dense,
        "fromdense": _from_dense,
    }
    for (operation, expand), form in itertools.product(operations.items(), ("coo", "csr")):
        spellings = itertools.product(("cu", "hip"), ("", "_ffi", "_ffi_v2"))
        names = (f"{vendor}sparse_{form}_{operation}{suffix}" for vendor, suffix in spellings)
        declare(*names, expand=functools.partial(expand, form == "csr"), platform="gpu")


_register()
