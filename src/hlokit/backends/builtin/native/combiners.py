"""The computation that a fold or a scatter applies, as a function of scalars."""

from __future__ import annotations

import functools

from hlokit.backends.builtin.native.elements import KINDS
from hlokit.backends.builtin.native.graph import Block, Combiner
from hlokit.backends.builtin.native.loops import evaluated
from hlokit.backends.builtin.native.rules import covers_elementwise
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.kernels.reducers import Reducer
from hlokit.kernels.registry import Called
from hlokit.kernels.scalar_graph import Term, terms_of

_MOST_TERMS = 64


def reducer_of(instruction: Instruction) -> Reducer:
    """The NumPy tier's own analysis, so that both tiers regroup and widen the same folds."""
    return Reducer(Called(instruction["to_apply"]))


def is_covered(reducer: Reducer) -> bool:
    terms = terms_of(reducer.trace.results) if reducer.trace else []
    is_real = all(each in KINDS for each in reducer.types)
    return is_real and 0 < len(terms) <= _MOST_TERMS and all(map(_covers_term, terms))


def _covers_term(term: Term) -> bool:
    return term.element_type in KINDS and (
        term.opcode in ("parameter", "constant")
        or (not term.called and term.opcode != "part" and covers_elementwise(term.instruction))
    )


def combiner_of(reducer: Reducer) -> Combiner:
    traced, block = reducer.trace, Block()
    assert traced is not None
    given = block.take((each.element_type, 1) for each in traced.parameters)
    results = evaluated(block, traced.results, dict(zip(traced.parameters, given)))
    return Combiner(tuple(given), tuple(results))


@functools.cache
def plain_combiner(opcode: str, element_type: ElementType) -> Combiner:
    block = Block()
    pair = tuple(block.take([(element_type, 1)] * 2))
    return Combiner(pair, (block.map(opcode, *pair),))
