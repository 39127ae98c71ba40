"""Products with the rounding of a TPU's or a GPU's matrix units, written out in plain HLO."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Sequence
from typing import Literal, NamedTuple

from hlokit.custom_calls.expansion import Expander, expansion_of
from hlokit.custom_calls.kernel_names import supplied_as
from hlokit.errors import HloError
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.snapshot import Snapshot, own_module
from hlokit.ir.sweep import sweep
from hlokit.passes.rewriting import dropping_orphans, make

HARDWARE = ("tpu", "tf32")
_F32 = ElementType.F32
_MANTISSA_BITS = {"bf16": 7, "tf32": 10}  # both have the exponent of f32
# The sizes from which XLA:GPU uses tensor cores, in elements of both operands for one batch index.
_LEAST_FOR_MATRICES, _LEAST_FOR_A_VECTOR = 100, 10_000_000

_Emitter = Literal["loop", "triton", "library"]
"""What computes a product on a GPU. Only a loop does without the tensor cores."""


class _Recipe(NamedTuple):
    """Each operand is split into pieces of a narrow type, each holding what the last left out."""

    narrow: str
    pieces: tuple[int, int] = (1, 1)
    all_pairs: bool = False  # or only those pairs whose product is large enough to matter
    sums: str = "f32"
    truncated: int = 0  # how many of the leading pieces are cut off, where the others are rounded


_TPU_PIECES = {"default": 1, "high": 2, "highest": 3}
_ALGORITHMS = {
    "dot_f16_f16_f16": _Recipe("f16", sums="f16"),
    "dot_f16_f16_f32": _Recipe("f16"),
    "dot_bf16_bf16_bf16": _Recipe("bf16", sums="bf16"),
    "dot_bf16_bf16_f32": _Recipe("bf16"),
    "dot_bf16_bf16_f32_x3": _Recipe("bf16", (2, 2)),
    "dot_bf16_bf16_f32_x6": _Recipe("bf16", (3, 3)),
    "dot_bf16_bf16_f32_x9": _Recipe("bf16", (3, 3), all_pairs=True),
    "dot_tf32_tf32_f32": _Recipe("tf32"),
    "dot_tf32_tf32_f32_x3": _Recipe("tf32", (2, 2)),
    "dot_f32_f32_f32": _Recipe("f32"),
    "dot_f64_f64_f64": _Recipe("f64", sums="f64"),
}


def emulate_products(
    module: Module | Snapshot,
    hardware: str,
    supplied: Container[str] = (),
    is_chosen: Callable[[Instruction], bool] = lambda _: True,
) -> bool:
    """Makes dots and convolutions round their operands as `hardware`, "tpu" or "tf32", does.

    Each becomes a call of the same name, and so does a custom call that stands for one, unless its
    target is among those `supplied` by the user. `operand_precision` and `algorithm` are obeyed.
    "tf32" leaves in f32 the dots that XLA:GPU would not give to tensor cores.
    """
    module = own_module(module)
    if hardware not in HARDWARE:
        raise HloError(f"cannot emulate '{hardware}': there are {' and '.join(HARDWARE)}")

    def body_for(old: Instruction) -> Computation | None:
        if old.opcode != "custom-call":
            if not _is_product(old):
                return None
            recipe = _recipe(old, hardware, _emitter(old, callers.get(old._owner())))
            return recipe and _emulation(old, recipe)
        if old.has_buffers or supplied_as(old, supplied):
            return None
        if (body := expansion_of(old)) is None:
            return None
        changed = False
        for part in post_order([body], lambda each: each.callees):
            if part.parent is None:
                for product in filter(_is_product, part):
                    if not product["operand_precision"]:
                        product["operand_precision"] = old["operand_precision"]
                changed |= sweep(part, rule)
        return body if changed else None

    def rule(old: Instruction) -> Instruction | None:
        if (body := body_for(old)) is None:
            return None
        call = make(old, "call", old.shape, *old.operands, to_apply=body, sharding=old["sharding"])
        names[call] = old.name
        return call

    names: dict[Instruction, str] = {}
    callers = module.call_graph()
    with dropping_orphans(module):
        for computation in module.post_order():
            sweep(
                computation, lambda old: rule(old) if is_chosen(old) else None, control_edges=True
            )
        for each in post_order([module.entry], lambda each: each.callees):
            if each.parent is None:
                module.add_computation(each)
    for call, name in names.items():
        if call.parent is not None:
            call.name = name
    return bool(names)


def _is_product(instruction: Instruction) -> bool:
    return "operand_precision" in instruction.op.attributes and instruction.opcode != "custom-call"


def _emitter(product: Instruction, callers: Sequence[Instruction] | None) -> _Emitter:
    """What XLA:GPU chose, or would choose. `callers` are those of the product's computation, and
    None within the expansion of a custom call."""
    if callers is None or product.opcode != "dot":
        return "library"
    for fusion in (each for each in callers if each.opcode == "fusion"):
        if "triton" in fusion["backend_config"]:
            return "triton"
        if fusion["kind"] in ("kLoop", "kInput"):
            return "loop"
    (rows, depth), (columns, _) = _matrix(product, "lhs"), _matrix(product, "rhs")
    size, is_complex = (rows + columns) * depth, product.shape.element_type.is_complex
    if depth == 1 or rows == columns == 1:
        return "loop"
    if 1 in (rows, columns):
        return "loop" if is_complex or size < _LEAST_FOR_A_VECTOR else "library"
    has_algorithm = product["algorithm"] != "unset"
    return "library" if is_complex or has_algorithm or size >= _LEAST_FOR_MATRICES else "loop"


def _matrix(dot: Instruction, side: str) -> tuple[int, int]:
    """The size of an operand's free dimensions, and that of its contracting ones."""
    sizes = dot.operands[0 if side == "lhs" else 1].shape.dimensions
    summed = dot[f"{side}_contracting_dims"]
    bound = {*summed, *dot[f"{side}_batch_dims"]}
    free = math.prod(size for axis, size in enumerate(sizes) if axis not in bound)
    return free, math.prod(sizes[axis] for axis in summed)


def _recipe(product: Instruction, hardware: str, emitter: _Emitter) -> _Recipe | None:
    """None where the product is computed in its own types."""
    types = [each.shape.element_type for each in product.operands[:2]]
    if not product.shape.element_type.is_inexact:
        return None
    if (algorithm := product.attributes.get("algorithm", "unset")) != "unset":
        recipe = _ALGORITHMS.get(algorithm)  # those for f8 take their operands as they are
        if recipe is None or hardware == "tpu" or emitter == "triton":
            return recipe
        # XLA:GPU splits the operands itself, with a mask. A loop has no other way to make TF32.
        is_masked = emitter == "loop" and recipe.narrow == "tf32"
        return recipe._replace(truncated=1 if is_masked else recipe.pieces[0] - 1)
    if max((each.component.bits for each in types if each.is_inexact), default=0) != 32:
        return None
    lhs, rhs = (*product["operand_precision"], "default", "default")[:2]
    if hardware == "tf32":
        return None if "highest" in (lhs, rhs) or emitter == "loop" else _Recipe("tf32")
    return _Recipe("bf16", (_TPU_PIECES[lhs], _TPU_PIECES[rhs]))


def _emulation(product: Instruction, recipe: _Recipe) -> Computation:
    b = Expander(f"{product.name}.emulated", allow_mixed_precision=True)
    operands = [b.parameter(each.shape) for each in product.operands]
    work = ElementType.F64 if recipe.sums == "f64" else _F32
    is_complex = product.shape.element_type.is_complex
    complex_type = ElementType.C128 if work is ElementType.F64 else ElementType.C64
    shape = product.shape.with_element_type(complex_type if is_complex else work)

    def rounded(x: Instruction, name: str) -> Instruction:
        if x.shape.element_type.is_complex:
            return b.complex(rounded(b.real(x), name), rounded(b.imag(x), name))
        if name in _MANTISSA_BITS:
            return b.reduce_precision(x, exponent_bits=8, mantissa_bits=_MANTISSA_BITS[name])
        return b.cast(b.cast(x, ElementType[name.upper()]), work)

    def truncated(x: Instruction, name: str) -> Instruction:
        if x.shape.element_type.is_complex:
            return b.complex(truncated(b.real(x), name), truncated(b.imag(x), name))
        bits = b.bitcast_convert(x, element_type=ElementType.S32)
        kept = b.and_(bits, -1 << (23 - _MANTISSA_BITS[name]))
        return b.bitcast_convert(kept, element_type=_F32)

    def split(x: Instruction, count: int) -> list[Instruction]:
        rest = b.cast(x, shape.element_type)
        pieces: list[Instruction] = []
        for at in range(count):
            if pieces:
                rest = b.subtract(rest, pieces[-1])
            narrowed = truncated if at < recipe.truncated else rounded
            pieces.append(narrowed(rest, recipe.narrow))
        return pieces

    # So that a real chip, on the XLA backend, adds no rounding of its own.
    settings = {name: value for name, value in product.attributes.items() if name != "algorithm"}
    settings |= {"operand_precision": ("highest", "highest"), "sharding": None}
    left, right = map(split, operands, recipe.pieces)
    first, *smaller = (
        b.op(product.opcode, x, y, *operands[2:], shape=shape, **settings)
        for i, x in enumerate(left)
        for j, y in enumerate(right)
        if recipe.all_pairs or i + j < max(recipe.pieces)
    )
    total = first
    if smaller:  # the remainder of an infinity is NaN
        total = b.add(first, functools.reduce(b.add, reversed(smaller)))
        total = b.select(b.is_finite(b.abs(first)), total, first)
    return b.build(b.cast(rounded(total, recipe.sums), product.shape.element_type))
