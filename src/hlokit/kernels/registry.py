"""Declaring kernels, and finding the one for an instruction.

A kernel has two stages. Its builder sees the instruction once, with static shapes, and returns
the function that is called with the operands' values at each execution. That function:

- gets and returns arrays of exactly the declared dtype and dimensions (a NumPy scalar may stand
  for a result of rank 0), in any strides, and may return views;
- writes to no operand, unless its op has the trait `updates`: then it gets a leading operand for
  each result as a writable, C-contiguous array that nothing else can see. One made by
  `scaled_to_size` is offered such an operand as `spare`, if there is one;
- runs with NumPy's floating-point warnings off.

The function of an elementwise op also takes operands of any dimensions that broadcast together,
which is how a reducer or comparator runs on whole arrays.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Container
from typing import NamedTuple, TypeVar

from hlokit.errors import RunError
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Value
from hlokit.ops.registry import Opcodes, selected

Function = Callable[..., Value]
_Builder = TypeVar("_Builder", bound=Callable[..., Function])


class Runner(NamedTuple):
    """The engine, as a kernel sees it."""

    function_of: Callable[[Computation], Function]  # for arguments of its parameters' own shapes
    supplied: Container[Instruction] = ()  # the user's own custom calls, and all that calls them


class Called(NamedTuple):
    """A computation that a kernel applies. `kernels.lifting` makes it work on whole arrays."""

    computation: Computation
    runner: Runner = Runner(lambda _: NotImplemented)  # none, for one that is only analysed


_FAMILIES = (
    *("structure", "elementwise", "conversion", "data_movement", "indexing", "reduction"),
    *("scatter", "windows", "sorting", "dot", "convolution", "linear_algebra", "random"),
    "tiles",
)
# Where to look first for the ops that most models have, so that a run imports only what it needs.
_LIKELY = {
    "convolution": "convolution",
    "dot": "dot",
    "reduce": "reduction",
    "sort": "sorting",
    "topk": "sorting",
}
_KERNELS: dict[str, Callable[..., Function]] = {}


def kernel(opcodes: Opcodes) -> Callable[[_Builder], _Builder]:
    """Registers a builder, which takes the instruction and a `Called` for each computation."""

    def register(build: _Builder) -> _Builder:
        _KERNELS.update(dict.fromkeys(selected(opcodes), build))
        return build

    return register


def find_kernel(opcode: str) -> Callable[..., Function] | None:
    """None for an op that needs more than its operands: control flow, transfers, collectives."""
    for family in (_LIKELY.get(opcode, "structure"), *_FAMILIES):
        if opcode in _KERNELS:
            break
        importlib.import_module(f"hlokit.kernels.{family}")
    return _KERNELS.get(opcode)


def build_kernel(instruction: Instruction, runner: Runner) -> tuple[Function, int]:
    """The instruction's function, and how many leading operands it overwrites."""
    if (build := find_kernel(instruction.opcode)) is None:
        message = f"'{instruction.name}': {instruction.opcode} cannot be run here"
        raise RunError(message, **instruction.locate())
    called = (Called(each, runner) for each in instruction.called_computations)
    overwritten = (len(instruction.shape.tuple_shapes) or 1) if instruction.op.updates else 0
    return build(instruction, *called), overwritten
