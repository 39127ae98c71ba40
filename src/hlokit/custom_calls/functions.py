"""A custom call as a Python function: the run's own, a registered one, or a built-in kernel."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, overload

from hlokit.custom_calls.kernel_names import supplied_as
from hlokit.custom_calls.targets import MALFORMED, Function, target_of
from hlokit.errors import HloError, RunError
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Value, map_arrays, read_only

_Function = TypeVar("_Function", bound=Function)

_REGISTERED: dict[str, Function] = {}


@overload
def register_custom_call(target: str) -> Callable[[_Function], _Function]: ...
@overload
def register_custom_call(target: str, function: _Function) -> _Function: ...
def register_custom_call(target: str, function: Function | None = None) -> Any:
    """Makes a run call `function` for `target`. Without one, it is a decorator.

    `target` may also be the name of one Pallas or Triton kernel, which wins over the target that
    all such kernels share. The function gets the operands, read-only, and the instruction too if it
    has a parameter called `instruction`. It returns a value of the instruction's shape.
    """
    if not isinstance(target, str):
        raise TypeError('name the target, as in @register_custom_call("my_kernel")')
    if function is None:
        return functools.partial(register_custom_call, target)
    _REGISTERED[target] = function
    return function


def supplied_targets(extra: Mapping[str, Function]) -> dict[str, Function]:
    return {**_REGISTERED, **extra}


def supplied_function(call: Instruction, extra: Mapping[str, Function]) -> Function | None:
    """The user's function, called so that it can harm none of the engine's arrays."""
    supplied = supplied_targets(extra)
    if (name := supplied_as(call, supplied)) is None:
        return None
    function = supplied[name]
    try:
        wants_instruction = "instruction" in inspect.signature(function).parameters
    except (TypeError, ValueError):  # some functions written in C have no signature
        wants_instruction = False
    keywords = {"instruction": call} if wants_instruction else {}
    checked = _checked(call, lambda *operands: function(*read_only(operands), **keywords))
    return lambda *operands: map_arrays(lambda array: array.copy("K"), checked(*operands))


def kernel_function(call: Instruction) -> Function | None:
    if (build := target_of(call).kernel) is None:
        return None
    with checking(call):
        return _checked(call, build(call))


@contextlib.contextmanager
def checking(call: Instruction) -> Iterator[None]:
    """Reports what goes wrong in reading a call as the fault of the call."""
    try:
        yield
    except NotImplementedError as error:
        raise _failure(call, "cannot be run", error) from error
    except MALFORMED as error:
        raise _failure(call, "is malformed", error) from error


def _checked(call: Instruction, function: Function) -> Function:
    from hlokit.ir.shape_check import conform  # it imports NumPy

    what = f"the result of custom call '{call['custom_call_target']}' at '{call.name}'"

    def checked(*operands: Value) -> Value:
        try:
            result = function(*operands)
        except (HloError, MemoryError):
            raise
        except Exception as error:
            raise _failure(call, "failed", error) from error
        return conform(result, call.shape, what, call)

    return checked


def _failure(call: Instruction, problem: str, error: Exception) -> RunError:
    kind = "" if type(error) in (ValueError, NotImplementedError) else f"{type(error).__name__}: "
    reason = error.message if isinstance(error, HloError) else f"{kind}{error}"
    message = f"'{call.name}': custom call '{call['custom_call_target']}' {problem}: {reason}"
    return RunError(message, **call.locate())
