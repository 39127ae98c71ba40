"""A module with a random error wherever it rounds, which shows how far rounding can move a result.

The error is a hash of the value and a seed. Equal values thus stay equal, as they do in real
rounding, and devices that hold the same data go on agreeing. A value that its type holds exactly
gets no error. Values are stored in their declared types, so a run needs no more memory than before.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from typing import Literal, NamedTuple

import ml_dtypes
import numpy as np

from hlokit.analysis.platforms import CPU
from hlokit.custom_calls.expansion import Expander
from hlokit.custom_calls.kernel_names import supplied_as
from hlokit.custom_calls.targets import target_of
from hlokit.ir.coercion import as_literal
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.passes.custom_call_expander import custom_call_expander
from hlokit.passes.emulation import emulate_products
from hlokit.passes.rewriting import converted, make, rewrite
from hlokit.replay import sums

LOUDNESS = 3  # times the errors of real rounding, so that few runs find the elements that can jump
_F32, _F64 = ElementType.F32, ElementType.F64
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "fma")
_APPROXIMATED = 2  # steps by which a backend's `tanh`, `exp` and the like may be off
_ROUND_BITS = 3  # a number that fits in so few was not rounded, but written so
_BIAS = 0.3  # the share of the error of a sum or an approximation that may point one way


class _Error(NamedTuple):
    """Of values that are then stored as `stored`."""

    stored: ElementType
    size: float  # relative to the value
    unless: Literal["held", "whole", "zero"]  # what a value must be to stay as it is
    by_position: bool = False  # a library may treat equal rows differently
    bias: float = 0  # the part of `size` that may point the same way in all elements
    held_in: int | None = None  # mantissa bits that count as held, if not all of `stored`


class Shaker:
    """Edits `module`. Products also round their operands as `hardware` does.

    With `only_sums` elementwise work is left alone, which is faster and understates the errors.
    Arguments and constants of the `narrowed` types are taken to be rounded from finer ones.
    `successors` has what gives the value of each instruction that was replaced.
    """

    def __init__(
        self,
        module: Module,
        supplied: Container[str],
        hardware: str | None,
        *,
        only_sums: bool,
        narrowed: Container[ElementType] = (),
    ) -> None:
        self.module, self._only_sums = module, only_sums
        self._seeds: list[Instruction] = []
        self._dials: list[tuple[Instruction, float, bool]] = []  # a size, or else a bias
        self._bodies: dict[object, Computation] = {}
        self._deliberate = {e for e in module.instructions() if e.opcode == "reduce-precision"}
        if hardware:
            emulate_products(module, hardware, supplied)
        open_custom_calls(module, supplied)
        self._loosened: set[Instruction] = set()
        for each in list(_on_whole_arrays(module)) if narrowed and not only_sums else ():
            is_source = each.opcode == "constant" or (
                each.opcode == "parameter" and each.parent is module.entry
            )
            if is_source and each.shape.element_type in narrowed:
                self._loosen(each)
        self._shaken = set(_on_whole_arrays(module))
        self.successors: dict[Instruction, Instruction] = {}
        self.rounds = rewrite(module, self._rule, control_edges=True)

    def reseed(self, seed: int, louder: float = 1) -> None:
        """Draws other errors for the next run."""
        random = np.random.default_rng(seed)
        bits, sign = random.integers(1 << 63) | 1, -1 if seed // 2 % 2 else 1
        for each in self._seeds:
            each["literal"] = as_literal(bits.astype(each.shape.element_type.dtype), None, None)
        for each, size, is_bias in self._dials:
            each["literal"] = as_literal(size * louder * (sign if is_bias else 1), each.shape, None)

    def _rule(self, old: Instruction) -> Instruction | None:
        if old not in self._shaken:
            return None
        if (new := self._shaken_form(old)) is not None:
            self.successors[old] = new
        return new

    def _loosen(self, source: Instruction) -> None:
        """Gives the users of an argument or a constant a copy of it, which can be shaken."""
        copy = source._owner().add(make(source, "copy", source.shape, source))
        source.replace_all_uses_with(copy)
        self._loosened.add(copy)

    def _shaken_form(self, old: Instruction) -> Instruction | None:
        if old in self._loosened:
            stored = old.shape.element_type
            error = _Error(stored, stored.step / 2, "held", held_in=_ROUND_BITS)
            return self._with_error(old.operands[0], error, old.shape)
        if not old.op.elementwise:
            return self._mixing(old) if _mixes(old) else None
        if self._only_sums and not (old.opcode == "reduce-precision" and self._hides(old)):
            return None
        return self._elementwise(old) if old.shape.element_type.is_inexact else None

    def _hides(self, narrowing: Instruction) -> bool:
        """Whether it stands for a chip's matrix unit, and is not the user's own."""
        return narrowing not in self._deliberate

    def _elementwise(self, old: Instruction) -> Instruction | None:
        stored, source = old.shape.element_type, old.operands[0]
        if old.opcode == "reduce-precision" and self._hides(old):
            bits = old["mantissa_bits"]
            error = _Error(stored, 2.0**-bits / 2, "held", held_in=bits)
            return self._with_error(source, error, old.shape)
        if stored.bits < 16:  # every backend quantizes as it is told
            return None
        if old.opcode == "convert":
            given = source.shape.element_type
            if not (given.is_inexact and given.step < stored.step):
                return None
            return self._with_error(source, _Error(stored, stored.step / 2, "held"), old.shape)
        work = _at_least_f32(stored)
        if old.op.transcendental or (stored.is_complex and old.opcode in _ARITHMETIC[2:]):
            own = _APPROXIMATED * work.step
            error = _Error(stored, max(stored.step / 2, own), "zero", bias=_BIAS * own)
            return self._with_error(_in(old, work), error, old.shape)
        if old.opcode not in _ARITHMETIC:
            return None
        work = {_F32: _F64, ElementType.C64: ElementType.C128}.get(stored, work)
        # f64 has nothing wider to show what is exact, so short numbers are taken to be.
        held_in = 23 if stored.component is _F64 else None
        error, wide = _Error(stored, stored.step / 2, "held", held_in=held_in), _in(old, work)
        if old.opcode == "divide" and _is_uniform(old.operands[1]):  # XLA takes the reciprocal
            x, y = wide.operands
            one = make(old, "constant", Shape.array(work, ()), literal=as_literal(1, None, work))
            ones = make(old, "broadcast", y.shape, one, dimensions=())
            inverse = make(old, "divide", y.shape, ones, y)
            inverse = self._with_error(inverse, error, old.shape)
            wide = make(old, "multiply", wide.shape, x, converted(inverse, wide.shape))
        return self._with_error(wide, error, old.shape)

    def _mixing(self, old: Instruction) -> Instruction:
        """The terms of a sum get errors too, since its total may cancel."""
        op, operands = old.op, list(old.operands)
        if sums.is_sum(old) and op.updates and not self._only_sums:
            return self._scatter(old)
        is_product = "operand_precision" in op.attributes and old.opcode != "custom-call"
        steps = max(math.sqrt(sums.terms_in_a_row(old)) / 4, 0.5)

        def error(stored: ElementType, bias: float = 0) -> _Error:
            summed_in = sums.summed_in(old) if op.applications else _at_least_f32(stored)
            # In a narrow type, many a total is whole only by rounding.
            counts = is_product or (op.applications and summed_in.bits >= 32)
            size = max((own := steps * summed_in.step), stored.step / 2)
            return _Error(stored, size, "whole" if counts else "zero", True, bias * own)

        terms, body = _terms(old), sums.stepwise(old, lambda b, x: self._random(b, x, 1.5, True))
        if self._only_sums:  # errors in the terms would change where a stepwise sum stalls
            terms = [] if body else sorted(terms, key=lambda at: operands[at].shape.size)[:1]
        for at in terms:
            given = operands[at].shape
            work = _at_least_f32(given.element_type)
            shape = given.with_element_type(work) if is_product else given
            operands[at] = self._with_error(operands[at], error(shape.element_type), shape)
        if body:
            result = make(old, "call", old.shape, *operands, to_apply=self._added(body))
        elif is_product and old.shape.is_array and old.shape.element_type.is_inexact:
            wide = old.shape.with_element_type(_at_least_f32(old.shape.element_type))
            result = old.clone(*operands, shape=wide)
        else:
            result = old.clone(*operands)

        def finished(value: Instruction, shape: Shape) -> Instruction:
            if shape.is_tuple:
                parts = (
                    finished(make(old, "get-tuple-element", part, value, index=at), part)
                    for at, part in enumerate(shape.tuple_shapes)
                )
                return make(old, "tuple", shape, *parts)
            stored = shape.element_type
            if not stored.is_inexact or stored.bits < 16:
                return converted(value, shape)
            # Like terms all round one way. A stepwise sum shows that by itself.
            is_narrow = not body and op.applications and sums.summed_in(old).bits < 32
            return self._with_error(value, error(stored, 1 if is_narrow else _BIAS), shape)

        # What a start gives is for its done alone, and most of a scatter's result is not its work.
        return result if op.starts or op.updates else finished(result, old.shape)

    def _scatter(self, old: Instruction) -> Instruction:
        stored = old.shape.element_type
        b = Expander(f"{old.name}.shaken", allow_mixed_precision=True)
        plain = old.clone()
        total, *_ = (b.parameter(each.shape) for each in (plain, *old.operands[1:]))
        wide = b.cast(total, _at_least_f32(stored))
        shift = sums.scatter_error(b, old, wide, self._random(b, wide, 1, True))
        moved = b.cast(b.add(wide, shift), stored)
        body = self._added(b.build(b.select(b.is_finite(moved), moved, total)))
        return make(old, "call", old.shape, plain, *old.operands[1:], to_apply=body)

    def _with_error(self, value: Instruction, error: _Error, shape: Shape) -> Instruction:
        key = (value.shape.with_layout(None), error)
        if key not in self._bodies:
            b = Expander("shake", allow_mixed_precision=True)
            x = b.parameter(key[0])
            x = b.cast(x, _at_least_f32(x.shape.element_type))
            if x.shape.element_type.is_complex:
                # Each part is a sum of products, so a small one suffers from the size of the other.
                size = b.abs(x) if error.unless != "held" else None
                of_part = error._replace(stored=error.stored.component)
                parts = (self._moved(b, part, of_part, size) for part in (b.real(x), b.imag(x)))
                root = b.complex(*parts)
            else:
                root = self._moved(b, x, error._replace(stored=error.stored.component))
            for axis in filter(x.shape.is_dynamic, range(x.shape.rank)):
                length = b.get_dimension_size(x, dimensions=axis)
                root = b.set_dimension_size(root, length, dimensions=axis)
            self._bodies[key] = self._added(b.build(b.cast(root, error.stored)))
        return make(value, "call", shape, value, to_apply=self._bodies[key])

    def _moved(
        self, b: Expander, x: Instruction, error: _Error, size: Instruction | None = None
    ) -> Instruction:
        stored, work = error.stored, x.shape.element_type
        size, plain = size or x, b.cast(x, stored)
        # Subnormal numbers have a fixed step, or else are flushed to zero.
        tiny = float(ml_dtypes.finfo(stored.dtype).smallest_normal)
        least = tiny / stored.step if CPU.flushes(stored) else tiny
        random = self._random(b, x, error.size, error.by_position, error.bias)
        shift = b.multiply(random, b.add(b.abs(size), least))
        moved = b.cast(b.add(x, shift), stored)
        if error.unless == "zero":
            is_exact = b.compare(size, 0, "EQ")
        elif error.unless == "whole":
            is_exact = sums.is_whole(b, size, stored)
        elif error.held_in:
            bits = {"exponent_bits": 11 if work is _F64 else 8, "mantissa_bits": error.held_in}
            is_exact = b.compare(b.reduce_precision(x, **bits), x, "EQ")
        else:
            is_exact = b.compare(b.cast(plain, work), x, "EQ")
        return b.select(is_exact, plain, b.select(b.is_finite(moved), moved, plain))

    def _random(
        self, b: Expander, x: Instruction, size: float, by_position: bool, bias: float = 0
    ) -> Instruction:
        """For each element, a number up to `LOUDNESS` times `size` on either side of zero."""
        work = x.shape.element_type
        whole = ElementType.S64 if work is _F64 else ElementType.S32
        self._seeds.append(seed := b.constant(1, element_type=whole))
        seeds = b.spread(seed, x)
        bits = b.add(b.bitcast_convert(x, element_type=whole), seeds)
        if by_position and x.shape.size > 1:
            positions = b.iota(shape=Shape.array(whole, (x.shape.size,)), iota_dimension=0)
            bits = b.add(bits, b.reshape(positions, shape=x.shape.dimensions))
        hashed = b.cast(b.multiply(b.multiply(bits, seeds), bits), work)

        def dial(value: float, is_bias: bool = False) -> Instruction:
            self._dials.append((b.constant(0, element_type=work), value, is_bias))
            return b.spread(self._dials[-1][0], x)

        drawn = b.multiply(hashed, dial(LOUDNESS * size / 2 ** (whole.bits - 1)))
        return b.add(drawn, dial(LOUDNESS * bias, True)) if bias else drawn

    def _added(self, body: Computation) -> Computation:
        for each in post_order([body], lambda each: each.callees):
            if each.parent is None:
                self.module.add_computation(each)
        return body


def open_custom_calls(module: Module, supplied: Container[str]) -> None:
    """Writes out those that are defined in plain HLO, so that their rounding shows."""
    custom_call_expander(
        module, lambda call: not (target_of(call).annotation or supplied_as(call, supplied))
    )


def _on_whole_arrays(module: Module) -> Iterator[Instruction]:
    """All but those of reducers and comparators, which the engine must still recognize."""

    def callees(computation: Computation) -> Iterator[Computation]:
        callers = (each for each in computation if each.op.hands_on)
        return (callee for each in callers for callee in each.called_computations)

    return (each for part in post_order([module.entry], callees) for each in part)


def _mixes(instruction: Instruction) -> bool:
    """Whether it does arithmetic on floats, other than element by element."""
    op = instruction.op
    if op.hands_on or not any(each.shape.element_type.is_inexact for each in instruction.operands):
        return False
    if instruction.opcode == "custom-call":
        return not (target_of(instruction).annotation or instruction.has_buffers)
    called = post_order(instruction.called_computations, lambda each: each.callees)
    inside = (each for computation in called for each in computation)
    return bool(op.flops) or any(
        each.shape.element_type.is_inexact
        and (each.opcode in _ARITHMETIC or each.op.transcendental)
        for each in inside
    )


def _terms(instruction: Instruction) -> Sequence[int]:
    """Which operands it adds up. Only a known kernel is sure to stand errors in them."""
    count = len(instruction.operands)
    among = {
        "reduce": range(count // 2),
        "reduce-window": range(count // 2),
        "scatter": range(count // 2 + 1, count),
        "select-and-scatter": [1],
        "custom-call": range(count if target_of(instruction).kernel else 0),
        "scaled-dot": (),
        "sort": (),
    }.get(instruction.opcode, range(count))
    return [at for at in among if instruction.operands[at].shape.element_type.is_inexact]


def _is_uniform(instruction: Instruction) -> bool:
    return instruction.opcode in ("broadcast", "constant") or not instruction.shape.rank


def _at_least_f32(element_type: ElementType) -> ElementType:
    return _F32 if element_type.bits < 32 else element_type


def _in(old: Instruction, work: ElementType) -> Instruction:
    """An elementwise instruction, computed in the type `work`."""
    operands = (converted(each, each.shape.with_element_type(work)) for each in old.operands)
    return old.clone(*operands, shape=old.shape.with_element_type(work))
