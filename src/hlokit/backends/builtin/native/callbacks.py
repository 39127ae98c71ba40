"""A small instruction that has no rule is a call back to its NumPy kernel, so that the loop around
it is compiled all the same."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from hlokit.backends.builtin.machine import failure
from hlokit.backends.builtin.native.graph import Block, Form, Node, Tree
from hlokit.backends.builtin.native.values import from_memory, in_memory, memory_of
from hlokit.custom_calls.functions import kernel_function
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.value import Array, build_value, leaves
from hlokit.kernels.registry import Called, Function, build_kernel, find_kernel

_MOST_ELEMENTS = 1 << 14  # with more, the kernel outweighs a step in Python


def can_call_back(instruction: Instruction) -> bool:
    op, arrays = instruction.op, _arrays(instruction)
    if op.updates or instruction.called_computations:
        return False
    if not all(each.shape.is_array for each in instruction.operands):
        return False
    if not arrays or max(each.size for each in arrays) > _MOST_ELEMENTS:
        return False
    return bool(
        kernel_function(instruction) if op.opcode == "custom-call" else find_kernel(op.opcode)
    )


def _arrays(instruction: Instruction) -> list[Shape]:
    """Those of the result, and then of the operands."""
    return [
        leaf for each in (instruction, *instruction.operands) for _, leaf in each.shape.leaves()
    ]


def called_back(
    block: Block, instruction: Instruction, operands: Sequence[Tree], number: int
) -> Tree:
    """It stays in its block, because a kernel may fail."""
    results = [memory_of(leaf) for _, leaf in instruction.shape.leaves()]
    given = [*(block.blank(*each) for each in results), *in_memory(block, tuple(operands))]
    node: Node = block.place(
        Form.CALLBACK, ElementType.TUPLE, 0, tuple(given), (number, len(results))
    )
    parts = iter(node.split(results))
    return build_value(instruction.shape, lambda each: from_memory(next(parts), each.element_type))


class Callback:
    def __init__(self, instruction: Instruction) -> None:
        self._instruction, self._arrays = instruction, _arrays(instruction)
        self._results = len(self._arrays) - len(instruction.operands)

    @functools.cached_property
    def _kernel(self) -> Function:
        instruction = self._instruction
        own = kernel_function(instruction) if instruction.op.opcode == "custom-call" else None
        return own or build_kernel(instruction, Called._field_defaults["runner"])[0]

    def bound(self, pointers: int) -> Callable[[], None]:
        """For the arrays whose addresses are at `pointers`."""
        addresses = (ctypes.c_void_p * len(self._arrays)).from_address(pointers)
        views = list(map(_view, addresses, self._arrays))
        results, operands = views[: self._results], views[self._results :]

        def call() -> None:
            try:
                for result, value in zip(results, leaves(self._kernel(*operands)), strict=True):
                    result[...] = value
            except Exception as error:
                raise failure(self._instruction, error) from error

        return call


def _view(address: int, shape: Shape) -> Array:
    memory = (ctypes.c_char * shape.nbytes).from_address(address or 1)
    return np.ndarray(shape.dimensions, shape.element_type.dtype, memoryview(memory))
