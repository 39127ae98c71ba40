"""The Python stack that an instruction came from, and the user's own line in it."""

from __future__ import annotations

import functools
import re
import weakref
from pathlib import PureWindowsPath
from typing import NamedTuple

from hlokit.analysis.scopes import op_name
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame, Metadata, StackFrameIndex
from hlokit.ir.module import Module

Stack = tuple[Frame, ...]  # innermost first
_DEEPEST = 256  # or a long chain of calls would take the square of its length
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
# Containers often hold these as checkouts, and the user's own model may be installed.
_FRAMEWORK = re.compile(
    r"/(?:jax|flax|optax|haiku|keras)/(?:_src|src|core|linen|nnx|experimental)/"
    r"|-packages/(?:jax|flax|optax|equinox|keras)/|/equinox/(?:nn|internal|_\w+\.py)"
    r"|/lib/python[\d.]+/\w+\.py$|^<frozen "
)


@functools.lru_cache(maxsize=4096)
def _remoteness(file: str) -> int:
    """0 for the user's own file, 1 for an installed package's, and 2 for a framework's."""
    file = file.replace("\\", "/")
    return 2 if _FRAMEWORK.search(file) else 1 if _INSTALLED.search(file) else 0


def in_library(frame: Frame) -> bool:
    return _remoteness(frame.file) > 0


def in_framework(frame: Frame) -> bool:
    return _remoteness(frame.file) > 1


def own_line(instruction: Instruction) -> Frame | None:
    """For an instruction whose callers are not known. A `Place` also asks those."""
    return _read(instruction)[1]


class OuterFrames(NamedTuple):
    """What a chain of callers adds to the stacks in a computation."""

    outer: Stack = ()  # JAX ends the stacks in an inner `jit` or a loop's body, and this goes on
    unstated: Stack = ()  # the stack of an instruction that has none

    def stack_of(self, instruction: Instruction) -> Stack:
        own = _read(instruction)[0]
        if not own:
            return self.unstated
        if self.outer and self.outer[-1].function and self.outer[-1] != own[-1]:
            return _without_repeats((*own, *self.outer)[:_DEEPEST])
        return own

    def line_of(self, instruction: Instruction) -> Frame | None:
        line = own_line(instruction)
        return line if line and not in_library(line) else _line_in(self.stack_of(instruction))

    def inside(self, caller: Instruction) -> OuterFrames:
        stack = self.stack_of(caller)
        is_jit = caller.opcode == "call" and op_name(caller).endswith((")", "pallas_call"))
        continues = is_jit or caller.opcode in ("while", "conditional")
        return OuterFrames(stack if continues else self.outer, stack)


_Read = tuple[Stack, Frame | None]
_known: weakref.WeakKeyDictionary[Module, tuple[StackFrameIndex, dict[Metadata, _Read]]]
_known = weakref.WeakKeyDictionary()


def _read(instruction: Instruction) -> _Read:
    """Each distinct metadata of a module is read once."""
    if not (metadata := instruction.metadata):
        return (), None
    read: dict[Metadata, _Read] = {}
    if (module := instruction.module) is not None:
        if (known := _known.get(module)) is None or known[0] is not module.stack_frames:
            known = _known[module] = module.stack_frames, {}
        read = known[1]
    if metadata not in read:
        stack = _without_repeats(tuple(instruction.stack))
        read[metadata] = stack, _line_in(stack)
    return read[metadata]


def _line_in(stack: Stack) -> Frame | None:
    """The innermost of the frames that are most the user's own."""
    line = min(stack, key=lambda each: _remoteness(each.file), default=None)
    return line and Frame(line.file, line.function, line.line)


def _without_repeats(stack: Stack) -> Stack:
    """Under `scan` and `remat`, JAX writes the frames around the call two or three times over."""
    if len(set(stack)) == len(stack):
        return stack
    nearest = min(_remoteness(each.file) for each in stack)
    kept: list[Frame] = []
    own: list[Frame] = []  # the user's among those, since a library's differ from copy to copy
    ends: list[int] = []  # how many were kept up to each of them
    for frame in stack:
        kept.append(frame)
        if _remoteness(frame.file) == nearest:
            periods = [len(own) - at for at, each in enumerate(own) if each == frame]
            own.append(frame)
            ends.append(len(kept))
            if period := next((n for n in periods if own[-n:] == own[-2 * n : -n]), 0):
                del own[-period:], ends[-period:], kept[ends[-1] :]
    return tuple(kept)


def file_name(frame: Frame) -> str:
    return PureWindowsPath(frame.file).name  # which splits at either slash


def file_and_line(frame: Frame | None) -> str | None:
    """As `model.py:12`, which is the `source` of all JSON."""
    return f"{file_name(frame)}:{frame.line}" if frame else None


def short_line(frame: Frame) -> str:
    """Without the file's folder, or the functions around the function."""
    function = frame.function.rpartition("<locals>.")[2]
    return str(frame._replace(file=file_name(frame), function=function))
