"""Elementwise ops on complex numbers. The common ones are formulas of their parts, which fuse and
are vectorised. The others call NumPy's loops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from hlokit.backends.builtin.native.graph import Block, Node, Tree
from hlokit.backends.builtin.native.loops import chosen
from hlokit.backends.builtin.native.rules import rule
from hlokit.backends.builtin.native.ufuncs import call_ufunc, has_loop, rounds_for
from hlokit.backends.builtin.native.values import (
    Complex,
    blank_memory,
    converted,
    each_node,
    filled,
    from_memory,
    in_memory,
)
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.kernels.elementwise import ufunc_of
from hlokit.kernels.numbers import working_type

F64 = ElementType.F64
_A_FUNCTION = 200  # instructions for each element


def _covers(instruction: Instruction) -> bool:
    opcode, source = instruction.op.opcode, instruction.operands[-1].shape.element_type
    if opcode in ("convert", "complex") or not instruction.shape.is_array:
        return instruction.shape.is_array
    values = instruction.operands[1:] if opcode == "select" else instruction.operands
    if any(each.shape.element_type is not source for each in values):
        return False
    if opcode == "compare":
        return instruction["direction"] in ("EQ", "NE")
    if opcode in _LOOPS and instruction.shape.element_type is source:
        return has_loop(ufunc_of(opcode, source), f"{source.dtype.char}->{source.dtype.char}")
    return opcode in _FORMULAS and (opcode != "power" or has_loop(np.power, "DD->D"))


@rule(lambda op: op.elementwise, covers=_covers, types="complex")
def _elementwise(block: Block, instruction: Instruction, *operands: Tree) -> Tree:
    opcode, to = instruction.op.opcode, instruction.shape.element_type
    size = max(each.size for each in operands)
    operands = each_node(lambda x: block.repeat(x, size), operands)
    if opcode == "compare":
        real, imag = each_node(Node.equals, *operands)
        return real & imag if instruction["direction"] == "EQ" else ~(real & imag)
    if opcode in _FORMULAS:
        return converted(block, _FORMULAS[opcode](*operands), to)
    ufunc = ufunc_of(opcode, to)
    assert isinstance(ufunc, np.ufunc)
    return _through(ufunc, *operands)


def _through(ufunc: np.ufunc, *operands: Complex) -> Tree:
    block = max((x.block for each in operands for x in each), key=lambda each: each.depth)
    to, size = working_type(operands[0].real.type, ElementType.C64), operands[0].size
    rounds, code = rounds_for(size, _A_FUNCTION), to.dtype.char
    arrays, count = [*in_memory(block, operands), blank_memory(block, to, size)], size // rounds
    strided, steps = [(each, count * to.itemsize) for each in arrays], [to.itemsize] * len(arrays)
    signature, work = f"{code * len(operands)}->{code}", count * _A_FUNCTION
    return from_memory(
        call_ufunc(block, ufunc, signature, strided, [count], steps, rounds, work), to
    )


def _multiply(x: Complex, y: Complex) -> Complex:
    return Complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def _is_infinite(z: Complex) -> Node:
    return abs(z.real).equals(math.inf) | abs(z.imag).equals(math.inf)


def _is_finite(z: Complex) -> Node:
    return (abs(z.real) < math.inf) & (abs(z.imag) < math.inf)


def _widened(z: Complex) -> Complex:
    return Complex(z.real.to(F64), z.imag.to(F64))


def _scaled(z: Complex, factor: Node | float) -> Complex:
    return Complex(z.real * factor, z.imag * factor)


def _signed(size: Node, sign: Node) -> Node:
    """Of f64."""
    bits = ElementType.S64
    return (size.bits_as(bits) | (sign.bits_as(bits) & -(2**63))).bits_as(F64)


def _abs(z: Complex) -> Node:
    x, y = map(abs, _widened(z))
    if z.real.type is F64:  # whose squares may overflow
        most, least = x.apply("maximum", y), x.apply("minimum", y)
        ratio = most.equals(0).choose(0, least / most)
        size = most * (ratio * ratio + 1).apply("sqrt")
    else:
        size = (x * x + y * y).apply("sqrt")
    return _is_infinite(z).choose(math.inf, size)


def _sign(z: Complex) -> Tree:
    z = _widened(z)
    size = _abs(z)
    return chosen(size.equals(0), z, Complex(z.real / size, z.imag / size))


def _exponential(z: Complex) -> Complex:
    # In two halves, because a small cosine can bring a result back into range.
    half, zero = (z.real * 0.5).apply("exponential"), filled(z.real.block, z.real.type, 1)
    cosine, sine = z.imag.apply("cosine"), z.imag.apply("sine")
    is_lost = abs(z.real).equals(math.inf) & ~(abs(z.imag) < math.inf)
    imag = (is_lost & (z.real < 0)).choose(zero, half * sine * half)
    return Complex(
        is_lost.choose(half, half * cosine * half), z.imag.equals(0).choose(z.imag, imag)
    )


def _divide(x: Complex, y: Complex) -> Tree:
    """Smith's way, and then the corners of `arithmetic.complex_divide`."""
    x, y = _widened(x), _widened(y)
    is_flat = abs(y.real) >= abs(y.imag)
    most, least = chosen(is_flat, y, Complex(y.imag, y.real))
    ratio = least / most
    scale = filled(ratio.block, F64, 1, 1) / (most + least * ratio)
    flat = Complex(x.real + x.imag * ratio, x.imag - x.real * ratio)
    steep = Complex(x.real * ratio + x.imag, x.imag * ratio - x.real)
    quotient = _scaled(chosen(is_flat, flat, steep), scale)

    def heading(z: Complex) -> Complex:
        return Complex(*(_signed(abs(part).equals(math.inf).to(F64), part) for part in z))

    conjugate = Complex(y.real, -y.imag)
    is_lost = ~quotient.real.equals(quotient.real) & ~quotient.imag.equals(quotient.imag)
    infinite = _scaled(_multiply(heading(x), conjugate), math.inf)
    quotient = chosen(is_lost & _is_infinite(x) & _is_finite(y), infinite, quotient)
    vanishing = _scaled(_multiply(x, heading(conjugate)), 0)
    quotient = chosen(is_lost & _is_finite(x) & _is_infinite(y), vanishing, quotient)
    by_zero = _scaled(x, _signed(filled(ratio.block, F64, 1, math.inf), y.real))
    return chosen(y.real.equals(0) & y.imag.equals(0), by_zero, quotient)


def _real(x: Node) -> Complex:
    return Complex(x, filled(x.block, x.type, x.size))


def _power(x: Complex, y: Complex) -> Tree:
    """With the corners of `arithmetic.complex_power`."""
    x, y = _widened(x), _widened(y)
    is_real = x.imag.equals(0) & (x.real >= 0) & y.imag.equals(0)
    result = chosen(is_real, _real(abs(x.real).apply("power", y.real)), _through(np.power, x, y))
    is_one = (x.real.equals(1) & x.imag.equals(0)) | (y.real.equals(0) & y.imag.equals(0))
    return chosen(is_one, _real(filled(x.real.block, F64, 1, 1)), result)


_FORMULAS: dict[str, Callable[..., Tree]] = {
    "abs": _abs,
    "add": lambda x, y: each_node(operator.add, x, y),
    "complex": Complex,
    "convert": lambda x: x,
    "divide": _divide,
    "exponential": _exponential,
    "imag": lambda z: z.imag,
    "multiply": _multiply,
    "negate": lambda z: each_node(operator.neg, z),
    "power": _power,
    "real": lambda z: z.real,
    "select": chosen,
    "sign": _sign,
    "subtract": lambda x, y: each_node(operator.sub, x, y),
}
_LOOPS = frozenset("acos acosh asin asinh atanh cosh cosine log sine sinh sqrt tan tanh".split())
