"""Finding the function for a custom call: the run's own, a registered one, or a built-in one."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

import numpy as np

from hlokit.errors import HloError, RunError
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape import Shape
from hlokit.ir.value import TOKEN, Value, read_only
from hlokit.kernels.registry import Function, Runner

Builder = Callable[[Instruction, Runner], Function]
_Function = TypeVar("_Function", bound=Function)

_FAMILIES = ("annotations", "top_k", "lapack", "cublas", "jax_kernels")
_BUILT_IN: dict[str, Builder] = {}
_REGISTERED: dict[str, Function] = {}


@overload
def register_custom_call(target: str) -> Callable[[_Function], _Function]: ...
@overload
def register_custom_call(target: str, function: _Function) -> _Function: ...
def register_custom_call(target: str, function: Function | None = None) -> Any:
    """Makes the builtin engine run `function` for `target`. Without one, it is a decorator.

    The function gets the operands, read-only, and the instruction too if it has a parameter
    called `instruction`. It returns a value of the instruction's shape.
    """
    if not isinstance(target, str):
        raise TypeError('name the target, as in @register_custom_call("my_kernel")')
    if function is None:
        return functools.partial(register_custom_call, target)
    _REGISTERED[target] = function
    return function


def built_in(*targets: str) -> Callable[[Builder], Builder]:
    """Registers the builder of targets that come with hlokit. As with a kernel's builder, it sees
    the instruction once. Both it and its function raise `ValueError` for a malformed call."""

    def register(build: Builder) -> Builder:
        _BUILT_IN.update(dict.fromkeys(targets, build))
        return build

    return register


def build_custom_call(
    instruction: Instruction, extra: Mapping[str, Function], runner: Runner
) -> Function | None:
    """The instruction's function, or None where its target is unknown."""
    target = instruction["custom_call_target"]
    if (supplied := extra.get(target, _REGISTERED.get(target))) is not None:
        return _checked(instruction, _isolated(instruction, supplied), copy=True)
    for family in _FAMILIES:
        if target not in _BUILT_IN:
            importlib.import_module(f"hlokit.kernels.custom_calls.{family}")
    if target not in _BUILT_IN:
        return None
    try:
        function = _BUILT_IN[target](instruction, runner)
    except (HloError, ValueError, LookupError, TypeError) as error:
        raise _failure(instruction, f"is malformed: {_describe(error)}") from error
    return _checked(instruction, function, copy=None)


def _isolated(instruction: Instruction, function: Function) -> Function:
    """A user's function, called so that it can harm none of the engine's arrays."""
    try:
        wants_instruction = "instruction" in inspect.signature(function).parameters
    except (TypeError, ValueError):  # some functions written in C have no signature
        wants_instruction = False
    keywords = {"instruction": instruction} if wants_instruction else {}
    return lambda *operands: function(*read_only(operands), **keywords)


def _checked(instruction: Instruction, function: Function, *, copy: bool | None) -> Function:
    def fit(value: Any, shape: Shape, place: str) -> Value:
        if shape.is_tuple:
            parts = () if value is None else value
            if isinstance(parts, tuple | list) and len(parts) == len(shape.tuple_shapes):
                pairs = enumerate(zip(parts, shape.tuple_shapes))
                return tuple(fit(*pair, f"{place}[{at}]") for at, pair in pairs)
        elif shape.tuple_shapes:  # a buffer holds its array
            return fit(value, shape.tuple_shapes[0], place)
        elif not shape.is_array:
            if value is TOKEN or value is None:
                return TOKEN
        elif type(value) in (bool, int, float, complex) and not shape.rank:
            return np.array(value).astype(shape.element_type.dtype)
        elif hasattr(value, "__array__"):
            array = np.asarray(value)
            if shape.admits(array.shape) and array.dtype == shape.element_type.dtype:
                return np.array(array, copy=copy)
        problem = f"gave {_sketch(value)} as its {place}, which is declared {shape.plain}"
        raise _failure(instruction, problem)

    def call(*operands: Value) -> Value:
        try:
            result = function(*operands)
        except (HloError, MemoryError):
            raise
        except Exception as error:
            raise _failure(instruction, f"failed: {_describe(error)}") from error
        return fit(result, instruction.shape, "result")

    return call


def _sketch(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype}{list(value.shape)}"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _describe(error: Exception) -> str:
    if isinstance(error, HloError):
        return error.message
    return str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"


def _failure(instruction: Instruction, problem: str) -> RunError:
    target = instruction["custom_call_target"]
    return RunError(
        f"'{instruction.name}': custom call '{target}' {problem}", **instruction.locate()
    )
