"""The record of each target that comes with hlokit. Code elsewhere keeps no list of targets."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from hlokit.errors import HloError
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Value

if TYPE_CHECKING:
    from hlokit.custom_calls.lapack import Routine
    from hlokit.ir.element_type import ElementType

Function = Callable[..., Value]
Match = str | Callable[[Instruction], bool]
"""A target's name, or a test for a family of calls. A name wins over any test."""
MALFORMED = (
    HloError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)
"""What comes of reading a call that is not as its target expects."""

_Definition = TypeVar("_Definition", bound=Callable[..., Any])


class Arithmetic(NamedTuple):
    product_flops: int
    other_flops: int
    transcendentals: int


class Target(NamedTuple):
    """An expansion or a kernel raises `ValueError` for a malformed call, and `NotImplementedError`
    for a sound one that it cannot compute."""

    expand: Callable[..., Any] | None = None  # see `expands`
    kernel: Callable[[Instruction], Function] | None = None  # gives a function of the operands
    flops: Callable[[Instruction], int] | None = None  # for a call that cannot be expanded
    least_flops: Callable[[Instruction], int] | None = None  # of products, if it may skip some
    arithmetic: Callable[[Instruction], Arithmetic] | None = None  # if not its expansion's
    bytes_moved: Callable[[Instruction], int] | None = None  # if not its operands' and results'
    annotation: bool = False  # it instructs the compiler, and hands on its operands
    edge: Literal["entrance", "exit"] | None = None  # of a manual computation
    callback: bool = False  # into the Python process that made the dump
    platform: Literal["gpu", "tpu", "neuron", "tt"] | None = None  # where alone XLA can run it
    on_host: bool = False  # XLA lacks it, so that backend calls our kernel
    needs_chip: bool = False  # XLA can run it on any platform but the CPU
    internal: bool = False  # only the passes of that platform's compiler may write it
    looks_back: bool = False  # its expansion depends on what made its operands
    users_code: bool = False  # its expansion is a kernel of the user's, so observers see inside
    any_float: bool = False  # it means the same with its floats widened to f64
    in_f64: str | None = None  # or else, the target that does
    lapack: tuple[Routine, ElementType] | None = None  # what compiled code calls for it


# A library is imported only if none before it has the name.
_LIBRARIES = (
    *("annotations", "top_k", "lapack", "cublas", "cudnn_convolution", "jax_kernels"),
    *("cudnn_attention", "cudnn_norm", "cusolver", "cusparse", "cub", "block_scaling"),
    *("pytorch_xla", "neuron", "checks", "dynamic_windows"),
    *("tpu", "tpu_linear_algebra", "pallas"),
)
_UNKNOWN = Target()
_NAMED: dict[str, Target] = {}
_FAMILIES: list[tuple[Callable[[Instruction], bool], Target]] = []


def declare(*matches: Match, **fields: Any) -> None:
    for match in matches:
        if isinstance(match, str):
            _NAMED[match] = Target(**fields)
        else:
            _FAMILIES.append((match, Target(**fields)))


def expands(*matches: Match, **fields: Any) -> Callable[[_Definition], _Definition]:
    """Defines targets in plain HLO, by a function of an `Expander`, the call, and a parameter for
    each operand. It returns the result, or a flat sequence of the arrays in a tuple result."""

    def register(expand: _Definition) -> _Definition:
        declare(*matches, expand=expand, **fields)
        return expand

    return register


def kernel(*matches: Match, **fields: Any) -> Callable[[_Definition], _Definition]:
    """Defines targets that HLO cannot say briefly, by a function from a call to a function of
    NumPy arrays."""

    def register(build: _Definition) -> _Definition:
        declare(*matches, kernel=build, **fields)
        return build

    return register


@functools.lru_cache(maxsize=1024)
def _declare_up_to(name: str) -> None:
    for library in _LIBRARIES:
        if name not in _NAMED:
            importlib.import_module(f"hlokit.custom_calls.{library}")


def target_of(instruction: Instruction) -> Target:
    """What hlokit knows of a custom call's target. The record is empty for an unknown target, and
    for any other op."""
    if (name := instruction._attributes.get("custom_call_target")) is None:
        return _UNKNOWN
    _declare_up_to(name)
    return _NAMED.get(name) or next((t for test, t in _FAMILIES if test(instruction)), _UNKNOWN)


def forwards(instruction: Instruction) -> bool:
    """Whether it is an annotation whose result is its one operand."""
    if not target_of(instruction).annotation or len(instruction.operands) != 1:
        return False
    given, declared = instruction.operands[0].shape, instruction.shape
    return given.plain is declared.plain and given.is_static == declared.is_static
