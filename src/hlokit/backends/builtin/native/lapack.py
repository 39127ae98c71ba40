"""Factorisations and solves, as calls to the LAPACK and BLAS whose addresses SciPy publishes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from hlokit.backends.builtin.native.graph import Access, Argument, Block, Call, Node, Tree
from hlokit.backends.builtin.native.loops import chosen
from hlokit.backends.builtin.native.padding import padded
from hlokit.backends.builtin.native.reduction import fold_with
from hlokit.backends.builtin.native.rules import packed, rule
from hlokit.backends.builtin.native.values import (
    Complex,
    blank_memory,
    converted,
    filled,
    from_memory,
    in_memory,
    transposed,
)
from hlokit.custom_calls import scipy_routines
from hlokit.custom_calls.config import read_config
from hlokit.custom_calls.expansion import result_shapes
from hlokit.custom_calls.lapack import ROUTINES, Routine
from hlokit.custom_calls.targets import target_of
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import leaves
from hlokit.kernels.numbers import working_type

S32 = ElementType.S32
_MOST_ELEMENTS = 1 << 18  # of a matrix: a larger one gains nothing from being called here
_INTEGERS, _REALS = ("ipiv", "info", "iwork", "sdim", "jpvt"), ("w", "s", "rwork", "on", "off")
_SVDS = ("gesdd", "gesvd")
_EIGENVECTORS = ("vl", "vr")  # which LAPACK packs into real columns, if the matrix is real
_OPTIONS = {"mode": "NV", "uplo": "LU", "compute_left": "NV", "compute_right": "NV", "sort": "N"}
_WORKSPACES = ("work", "rwork", "iwork", "info")


def _type_of(name: str, element_type: ElementType) -> ElementType:
    return S32 if name in _INTEGERS else element_type.component if name in _REALS else element_type


def _call(
    block: Block,
    name: str,
    element_type: ElementType,
    batch: int,
    arguments: str,
    written: Mapping[str, Tree],
    given: Mapping[str, Tree | int],
) -> dict[str, Tree]:
    """Calls a routine on each matrix, and gives what it has written. `given` has numbers, and
    arrays that it only reads. Any other argument is a workspace, of `room` elements."""
    address = scipy_routines.address(name, element_type.dtype)
    assert address is not None
    names = arguments.split()
    shared = [each for each in _WORKSPACES if each in names and each not in written]
    nodes = {name: in_memory(block, x)[0] for name, x in written.items()}
    for each in shared:
        nodes[each] = blank_memory(block, _type_of(each, element_type), given["room"])
    count = len(nodes)
    for each in (each for each in names if each not in nodes):
        is_number = isinstance(value := given[each], int)
        nodes[each] = block.scalar(S32, value) if is_number else in_memory(block, value)[0]
        if is_number or each == "alpha":
            shared.append(each)
    pointers = tuple(
        Argument(
            list(nodes).index(each),
            0 if each in shared else nodes[each].nbytes // batch,
            element_type.itemsize if each == "dl" else 0,  # which starts with a spare element
        )
        for each in names
    )
    work = 1000 + int((max(each.size for each in written.values()) / batch) ** 1.5)
    results = block.call(Call(address, pointers, count, batch, work), list(nodes.values()))
    return {name: from_memory(x, _type_of(name, element_type)) for name, x in zip(written, results)}


def _parsed(call: Instruction) -> tuple[Routine, ElementType, int, dict[str, int]] | None:
    """The routine, its type, the count of matrices and its numbers, if all arrays have just the
    types and sizes that LAPACK will take them to have."""
    if not (found := target_of(call).lapack):
        return None
    routine, element_type = found
    shapes = [*(each.shape for each in call.operands), *result_shapes(call)]
    arrays = [each.split(":") for each in f"{routine.operands} {routine.results}".split()]
    if len(shapes) != len(arrays) or not all(each.is_array and each.size for each in shapes):
        return None
    batch, numbers = shapes[0].dimensions[: -len(arrays[0][1])], dict[str, int]()
    for (name, letters), shape in zip(arrays, shapes):
        own = zip(letters, shape.dimensions[len(batch) :])
        wanted = (*batch, *(numbers.setdefault(*each) for each in own))
        fits = shape.dimensions == wanted and shape.rank == len(batch) + len(letters)
        kind, needed = shape.element_type, _type_of(name, element_type)
        if name in _EIGENVECTORS:
            fits, kind, needed = fits and kind.is_complex, kind.component, needed.component
        if not fits or kind is not needed:
            return None
    m, n = numbers.get("m", numbers["n"]), numbers["n"]
    numbers |= _options(routine, element_type, read_config(call["backend_config"]))
    if not (_is_sound(routine.name, numbers) and _can_call(routine.name, element_type, m * n)):
        return None
    numbers["room"] = 8 * m * n + 66 * (max(m, n) + 66)  # enough for any of them
    return routine, element_type, math.prod(batch), numbers


def _can_call(name: str, element_type: ElementType, elements: int) -> bool:
    return elements <= _MOST_ELEMENTS and bool(scipy_routines.address(name, element_type.dtype))


def _options(
    routine: Routine, element_type: ElementType, config: Mapping[str, Any]
) -> dict[str, int]:
    if "transpose" in routine.options:
        trans = ("C" if element_type.is_complex else "T") if config["transpose"] else "N"
        return {"side": ord("L" if config["left"] else "R"), "trans": ord(trans)}
    return {each: config[each] for each in routine.options.split()}


def _is_sound(name: str, numbers: Mapping[str, int]) -> bool:
    """Whether LAPACK will stay within the arrays, and not complain."""
    m, n = numbers.get("m", numbers["n"]), numbers["n"]
    k, vectors = min(m, n), (numbers.get("p"), numbers.get("q"))
    letters = _OPTIONS | {"mode": "NAS"} if name in _SVDS else _OPTIONS
    if any(chr(numbers[each]) not in letters[each] for each in letters.keys() & numbers):
        return False
    if numbers.get("k", k) != k or numbers.get("e", n - 1) != n - 1:
        return False
    if name in _SVDS:
        return vectors == {"A": (m, n), "S": (k, k)}.get(chr(numbers["mode"]), vectors)
    if "side" in numbers:
        order = m if numbers["side"] == ord("L") else n
        return numbers["p"] == order and numbers["r"] <= min(order, numbers["q"])
    if "low" in numbers:
        return 1 <= numbers["low"] <= numbers["high"] <= n
    return "r" not in numbers or numbers["r"] <= n <= m


@rule("custom-call", covers=lambda each: _parsed(each) is not None, types="any")
def _lapack(block: Block, instruction: Instruction, *operands: Tree) -> Tree:
    parsed = _parsed(instruction)
    assert parsed is not None
    routine, element_type, batch, numbers = parsed
    name, sides = routine.name, (routine.operands, routine.results)
    given, made = (dict(x.split(":") for x in each.split()) for each in sides)

    def flipped(x: Tree, letters: str) -> Tree:
        """LAPACK's matrices are column-major."""
        sizes = [batch, *(numbers[each] for each in letters)]
        return transposed(block, x, sizes, (0, 2, 1)) if len(letters) == 2 else x

    arrays = {each: flipped(x, given[each]) for each, x in zip(given, operands)}
    for each, shape in zip(made, result_shapes(instruction)):
        arrays.setdefault(each, filled(block, _type_of(each, element_type), shape.size))
    if needs_finite := name in (*_SVDS, "geev"):  # they would print a complaint, or never return
        parts = [abs(each) < math.inf for each in leaves(operands[0])]
        is_finite = fold_with(block, "and", parts[0] & parts[-1], parts[0].size // batch)
        arrays["a"] = _where(block, is_finite, arrays["a"], element_type, 0)
    written = {each: arrays.pop(each) for each in list(arrays) if each in made or each == "a"}
    found = _call(block, name, element_type, batch, routine.arguments, written, numbers | arrays)
    if needs_finite:
        found["a"] = filled(block, element_type, found["a"].size)
        for each in made:
            other = -4 if each == "info" else 0
            found[each] = _where(block, is_finite, found[each], _type_of(each, element_type), other)
    if name == "geev" and not element_type.is_complex:
        found |= {each: _unpacked(block, found[each], found["wi"]) for each in _EIGENVECTORS}
    results = tuple(flipped(found[each], letters[::-1]) for each, letters in made.items())
    return packed(instruction, results)


def _unpacked(block: Block, columns: Node, imaginary: Node) -> Tree:
    """A conjugate pair of eigenvectors is stored as the two parts of the first."""
    size, n = columns.size, columns.size // imaginary.size
    wider, _ = padded(block, columns, [size], [(n, n, 0)], block.scalar(columns.type, 0))
    before, after = (block.view(wider, Access.of([(size, 1)], at)) for at in (0, 2 * n))
    side = block.view(imaginary, Access.of([(imaginary.size, 1), (n, 0)]))
    first = chosen(side > 0, after, filled(block, columns.type, size))
    return Complex(chosen(side < 0, before, columns), chosen(side < 0, -columns, first))


def _where(block: Block, is_good: Node, x: Tree, element_type: ElementType, other: float) -> Tree:
    """`is_good` has an element for each matrix."""
    spread = block.view(is_good, Access.of([(is_good.size, 1), (x.size // is_good.size, 0)]))
    return chosen(spread, x, filled(block, element_type, x.size, other))


def _covers(instruction: Instruction) -> bool:
    elements = max(math.prod(each.shape.dimensions[-2:]) for each in instruction.operands)
    name = "potrf" if instruction.opcode == "cholesky" else "trsm"
    return _can_call(name, working_type(instruction.shape.element_type), elements)


# A row-major matrix is its own transpose in column-major, so these two swap sides and triangles.


@rule("triangular-solve", covers=_covers, types="any")
def _triangular_solve(block: Block, instruction: Instruction, a: Tree, b: Tree) -> Tree:
    *batch, rows, columns = instruction.shape.dimensions
    to, is_left = working_type(instruction.shape.element_type), instruction["left_side"]
    given = {
        "side": ord("R" if is_left else "L"),
        "uplo": ord("U" if instruction["lower"] else "L"),
        "trans": ord({"TRANSPOSE": "T", "ADJOINT": "C"}.get(instruction["transpose_a"], "N")),
        "diag": ord("U" if instruction["unit_diagonal"] else "N"),
        "m": columns,
        "n": rows,
        "size": rows if is_left else columns,
        "alpha": filled(block, to, 1, 1),
        "a": converted(block, a, to),
    }
    arguments, written = "side uplo trans diag m n alpha a size b m", {"b": converted(block, b, to)}
    return _call(block, "trsm", to, math.prod(batch), arguments, written, given)["b"]


@rule("cholesky", covers=_covers, types="any")
def _cholesky(block: Block, instruction: Instruction, a: Tree) -> Tree:
    shape, is_lower = instruction.shape, instruction["lower"]
    n, to = shape.dimensions[-1], working_type(shape.element_type, ElementType.F64)  # as NumPy does
    batch, numbers = shape.size // n**2, {"n": n, "uplo": ord("U" if is_lower else "L")}
    written = {"a": converted(block, a, to), "info": filled(block, S32, batch)}
    found = _call(block, "potrf", to, batch, ROUTINES["potrf"].arguments, written, numbers)
    row, column = (
        block.view(block.iota(S32, n), Access.of([(batch, 0), (n, at), (n, 1 - at)]))
        for at in (1, 0)
    )
    factor = chosen(row >= column if is_lower else row <= column, found["a"], filled(block, to, 1))
    return _where(block, found["info"].equals(0), factor, to, math.nan)
