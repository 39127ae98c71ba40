"""Ops that touch the caller's data or a device's own state: feeds, host transfers and `rng`."""

from __future__ import annotations

import numpy as np

from hlokit.backends.builtin.actions import Context, action
from hlokit.backends.builtin.device import Device
from hlokit.backends.builtin.machine import Action
from hlokit.backends.builtin.ownership import release
from hlokit.backends.stand_ins import is_skipped
from hlokit.errors import RunError
from hlokit.fake_data.values import fake_value
from hlokit.ir.instruction import Instruction
from hlokit.ir.shape_check import conform, note_narrowed
from hlokit.ir.value import TOKEN, Value, map_arrays

_CONTEXT = np.zeros((), np.uint32)
_FIRST_RNG_STATE = 0x7012395  # XLA:CPU's
_EMPTY = object()


def _is_host(instruction: Instruction) -> bool:
    return instruction.opcode in ("infeed", "outfeed") or bool(instruction["is_host_transfer"])


def _take(device: Device, instruction: Instruction) -> Value:
    value = next(device.run.infeed, _EMPTY)
    if value is _EMPTY:
        given = device.run.options.infeed is not None
        reason = (
            "the infeed has run out" if given else "no infeed was given (--infeed, --fake-data)"
        )
        raise RunError(f"'{instruction.name}' needs a value, but {reason}", **instruction.locate())
    shape = instruction.shape.tuple_shapes[0]
    if callable(value):
        value = value(shape)
    narrowed: list[str] = []
    what = f"the value for '{instruction.name}'"
    value = conform(value, shape, what, instruction, narrowed=narrowed)
    note_narrowed(narrowed)
    return map_arrays(np.array, value)  # the caller may reuse its buffer for the next value


@action("infeed recv")
def _receive(context: Context, instruction: Instruction) -> Action | None:
    if not _is_host(instruction):
        return None
    rest = (TOKEN,) if instruction.opcode == "infeed" else (_CONTEXT, TOKEN)
    if context.options.infeed is None and is_skipped(instruction):
        unread = fake_value(instruction.shape.tuple_shapes[0], (0,))
        return Action(effect=lambda *_: (unread, *rest))
    return Action(effect=lambda device, _: (_take(device, instruction), *rest))


@action("outfeed send")
def _send(context: Context, instruction: Instruction) -> Action | None:
    if not _is_host(instruction):
        return None
    outfeed = context.options.outfeed

    def send(device: Device, data: Value, _: Value) -> Value:
        if outfeed is not None:
            outfeed(release([data]))
        return TOKEN if instruction.opcode == "outfeed" else (data, _CONTEXT, TOKEN)

    return Action(effect=send)


@action("rng")
def _rng(context: Context, instruction: Instruction) -> Action:
    from hlokit.kernels.random import build_rng

    draw = build_rng(instruction)
    return Action(effect=lambda device, *operands: draw(device.generator, *operands))


@action("rng-get-and-update-state")
def _rng_state(context: Context, instruction: Instruction) -> Action:
    shape = instruction.shape

    def advance(device: Device) -> Value:
        state = (_FIRST_RNG_STATE + (device.run.options.seed << 64) + device.rng_steps) % 2**128
        device.rng_steps += instruction["delta"]
        words = np.frombuffer(state.to_bytes(16, "little"), shape.element_type.dtype)
        return np.resize(words, shape.dimensions)

    return Action(effect=advance)
