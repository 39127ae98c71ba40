"""Arithmetic that reads and gives subnormals as zero, as XLA's does on a CPU or a TPU."""

from __future__ import annotations

import functools

import ml_dtypes

from hlokit.analysis.platforms import Platform
from hlokit.custom_calls.expansion import Expander
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.sweep import sweep
from hlokit.passes.rewriting import async_computations, make, whole_computations

# These handle bits or whole elements, so the processor's mode does not touch them.
_NOT_ARITHMETIC = frozenset("abs negate real imag complex bitcast-convert sort topk".split())


def flush_subnormals(module: Module, platform: Platform) -> set[Instruction]:
    """Puts a call that flushes around each piece of arithmetic, and returns those calls.

    Every instruction keeps its name. The partial sums inside one op are not flushed.
    """
    flushes: set[Instruction] = set()
    clean: set[Instruction] = set()
    originals: dict[Instruction, Instruction] = {}
    body_for = functools.cache(lambda shape: module.add_computation(_flush(shape)))

    def flushed(value: Instruction, like: Instruction) -> Instruction:
        shape = value.shape
        is_affected = shape.is_array and shape.is_static and platform.flushes(shape.element_type)
        if value in clean or not is_affected:
            return value
        call = make(like, "call", shape, value, to_apply=body_for(shape))
        call.name = f"{value.name}.flushed"
        flushes.add(call)
        clean.add(call)
        return call

    def rule(old: Instruction) -> Instruction | None:
        if old.op.moves and clean.issuperset(old.operands[old.op.moves]):
            clean.add(old)
        if old in originals or not _is_arithmetic(old):
            return None
        new = old.clone(*(flushed(each, old) for each in old.operands))
        originals[new] = old
        return flushed(new, old)

    module.set_entry(module.entry)  # or a computation added at the end would become it
    wrapped = async_computations(module)  # each must stay one instruction
    for computation in whole_computations(module):
        if computation not in wrapped:
            sweep(computation, rule, control_edges=True)
    for new, old in originals.items():
        if new.parent is not None:
            new.name = old.name
    return flushes


def _is_arithmetic(instruction: Instruction) -> bool:
    op = instruction.op
    if op.moves or op.collective or op.calls_whole or op.opcode in _NOT_ARITHMETIC:
        return False
    has_floats = any(each.shape.element_type.is_inexact for each in instruction.operands)
    return has_floats and bool(op.elementwise or op.flops or op.applications)


def _flush(shape: Shape) -> Computation:
    b = Expander("flush")

    def flush(x: Instruction) -> Instruction:
        if x.shape.element_type.is_complex:
            return b.complex(flush(b.real(x)), flush(b.imag(x)))
        least = float(ml_dtypes.finfo(x.shape.element_type.dtype).tiny)
        return b.select(b.compare(b.abs(x), least, "LT"), b.multiply(x, 0), x)

    return b.build(flush(b.parameter(shape)))
