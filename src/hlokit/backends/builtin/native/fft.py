"""fft, an axis at a time, by the loops that `numpy.fft` itself runs."""

from __future__ import annotations

import importlib
import math
from typing import Any

from hlokit.backends.builtin.native.graph import Block, Node, Tree
from hlokit.backends.builtin.native.rules import rule
from hlokit.backends.builtin.native.ufuncs import call_ufunc, has_loop, rounds_for
from hlokit.backends.builtin.native.values import blank_memory, converted, from_memory, in_memory
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.kernels.numbers import working_type

_SIGNATURES = {
    **dict.fromkeys(("fft", "ifft"), ("Ff->F", "Dd->D")),
    **dict.fromkeys(("rfft_n_even", "rfft_n_odd"), ("ff->F", "dd->D")),
    "irfft": ("Ff->f", "Dd->d"),
}


def _ufunc(name: str) -> Any:
    """They are private to NumPy, which may move them."""
    try:
        return getattr(importlib.import_module("numpy.fft._pocketfft_umath"), name, None)
    except ImportError:
        return None


def _covers(instruction: Instruction) -> bool:
    """Not where the operand or the result is cut or filled to another length."""
    kind, lengths = instruction["fft_type"], tuple(instruction["fft_length"])
    source, result = instruction.operands[0].shape, instruction.shape
    signal, spectrum = (result, source) if kind == "IRFFT" else (source, result)
    if not lengths or not result.size or signal.dimensions[-len(lengths) :] != lengths:
        return False
    if not all(has_loop(_ufunc(name), x) for name, both in _SIGNATURES.items() for x in both):
        return False
    last = lengths[-1] // 2 + 1 if "R" in kind else lengths[-1]
    is_wide = all(each.element_type.component.bits >= 32 for each in (source, result))
    return is_wide and spectrum.dimensions == (*signal.dimensions[:-1], last)


@rule("fft", covers=_covers, types="complex")
def _fft(block: Block, instruction: Instruction, x: Tree) -> Tree:
    kind, lengths, shape = instruction["fft_type"], instruction["fft_length"], instruction.shape
    sizes = list(instruction.operands[0].shape.dimensions)
    spectral = working_type(shape.element_type, ElementType.C64)
    (memory,) = in_memory(
        block, converted(block, x, spectral.component if kind == "RFFT" else spectral)
    )
    axes = list(range(shape.rank - len(lengths), shape.rank))
    for axis in axes if kind == "IRFFT" else reversed(axes):
        name = kind if axis == axes[-1] else kind.replace("R", "")
        memory = _along(block, name.lower(), spectral, memory, sizes, axis, shape.dimensions[axis])
        sizes[axis] = shape.dimensions[axis]
    return from_memory(memory, shape.element_type)


def _along(
    block: Block, name: str, spectral: ElementType, x: Node, sizes: list[int], axis: int, made: int
) -> Node:
    """`made` is the length of the result along the axis."""
    outer, given, inner = math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])
    real, length = spectral.component, made if name == "irfft" else given
    source, to = (real if name == each else spectral for each in ("rfft", "irfft"))
    read, written = source.itemsize, to.itemsize
    scale = block.scalar(real, 1 / length if name[0] == "i" else 1)
    result = blank_memory(block, to, outer * made * inner)

    work = 4 * length * length.bit_length()
    lines, apart = (
        (inner, (read, written)) if inner > 1 else (outer, (given * read, made * written))
    )
    if outer > 1 and inner > 1:
        rounds, strides = outer, [given * inner * read, made * inner * written]
    else:
        rounds = rounds_for(lines, work // 4)  # each round makes its own table of roots
        lines //= rounds
        strides = [lines * each for each in apart]
    name += ("_n_even", "_n_odd")[length % 2] if name == "rfft" else ""
    return call_ufunc(
        block,
        _ufunc(name),
        _SIGNATURES[name][0 if real is ElementType.F32 else 1],
        [(x, strides[0]), (scale, 0), (result, strides[1])],
        [lines, given, made],
        [apart[0], 0, apart[1], inner * read, inner * written],
        rounds,
        work * lines,
    )
