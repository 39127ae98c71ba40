"""Single instructions as functions that compute in f64."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Container, Hashable, Sequence

from hlokit.backends.builtin.backend import BuiltinBackend
from hlokit.backends.interface import DevicesExecutable, RunOptions
from hlokit.custom_calls.functions import supplied_targets
from hlokit.debug.cutting import standalone
from hlokit.errors import HloWarning
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.value import Value
from hlokit.ops import OPS
from hlokit.passes.rewriting import rewrite
from hlokit.passes.widen_floats import widen_floats

_NUMPY = BuiltinBackend(tier="numpy")


class ExactFunctions:
    """The layers of a model repeat the same instructions, so those share a function."""

    def __init__(self, options: RunOptions) -> None:
        self._options = dataclasses.replace(options, observer=None, outfeed=None, timeout=None)
        self._functions: dict[Hashable, Callable[..., Value]] = {}

    def of(self, chain: Sequence[Instruction]) -> Callable[..., Value]:
        """`chain` is an instruction, or a start and its done. The function takes the first one's
        operands, with their floats widened."""
        key = (
            *(each["literal"] if _is_setting(each) else each.shape for each in chain[0].operands),
            *((each.opcode, each.shape, *each.attributes.items()) for each in chain),
        )
        if key not in self._functions:
            module = self._alone(*chain)
            with warnings.catch_warnings(action="ignore", category=HloWarning):  # said already
                self._functions[key] = _NUMPY.compile_once(module, self._options)
        return self._functions[key]

    def on_devices(
        self, chain: Sequence[Instruction], replicas: int, partitions: int
    ) -> DevicesExecutable:
        if (collective := chain[0]) not in self._functions:
            module, counts = self._alone(*chain), (replicas, partitions)
            self._functions[collective] = _NUMPY.compile_devices(module, self._options, *counts)
        return self._functions[collective]

    def _alone(self, first: Instruction, *later: Instruction) -> Module:
        body = [
            Instruction(
                f"{first.name}.operand.{at}", OPS["parameter"], each.shape, (), {"number": at}
            )
            for at, each in enumerate(first.operands)
        ]
        operands = [
            old.clone() if _is_setting(old) else new for old, new in zip(first.operands, body)
        ]
        body += [*operands, first.clone(*operands)]
        for each in later:
            body.append(each.clone(body[-1]))
        assert first.module is not None
        module = standalone(Computation(f"{first.name}.alone", body, body[-1]), first.module)
        stop_quantizing(module)
        widen_floats(module, supplied_targets(self._options.custom_calls))
        return module


def stop_quantizing(module: Module, only: Container[Instruction] | None = None) -> None:
    """Removes each `reduce-precision`, which rounds in any type."""

    def rule(each: Instruction) -> Instruction | None:
        is_chosen = each.opcode == "reduce-precision" and (only is None or each in only)
        return each.operands[0] if is_chosen else None

    rewrite(module, rule, control_edges=True)


def _is_setting(operand: Instruction) -> bool:
    """Some custom calls read a setting, such as an axis, from a scalar constant."""
    is_scalar = operand.opcode == "constant" and operand.shape.is_array and not operand.shape.rank
    return is_scalar and operand.shape.element_type.is_integer
