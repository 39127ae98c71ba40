"""What either backend runs for a custom call that nothing defines, and what it says about that."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from hlokit.analysis.source_lines import own_line
from hlokit.backends.interface import RunOptions, users_level
from hlokit.custom_calls.targets import Function, target_of
from hlokit.errors import HloNote, HloWarning, RunError, printable
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Frame
from hlokit.ir.value import Value


def is_skipped(call: Instruction) -> bool:
    """Whether it is a Python callback with no result, such as `jax.debug.print`. On a TPU, that
    ends with a `recv` whose value nothing reads."""
    if call.opcode == "recv" and is_callback_transfer(call):
        readers = [user for done in call.users for user in done.users]
        return not any(map(_is_root, (call, *call.users))) and all(
            each.opcode == "get-tuple-element"
            and (each["index"] or not (each.users or _is_root(each)))
            for each in readers
        )
    return target_of(call).callback and not any(leaf.is_array for _, leaf in call.shape.leaves())


def is_callback_transfer(instruction: Instruction) -> bool:
    """On a TPU, a callback sends each operand to the host, and receives each result."""
    if instruction.opcode in ("send-done", "recv-done"):
        instruction = instruction.operands[0]
    if instruction.opcode not in ("send", "recv") or not instruction["is_host_transfer"]:
        return False
    handler = dict(instruction["frontend_attributes"]).get("_xla_host_transfer_handler_name")
    return handler == "pjrt_rendezvous"


def announce(calls: Sequence[Instruction], options: RunOptions) -> None:
    """Says which calls are skipped or stubbed, or refuses those that are neither.

    A callback is refused only when it is reached, because libraries such as Equinox raise their
    errors from one, in a branch that a healthy run does not take.
    """
    if skipped := list(filter(is_skipped, calls)):
        message = "Python callbacks with no result, such as jax.debug.print, are skipped"
        warnings.warn(
            HloNote(message, file=skipped[0].locate().get("file")), stacklevel=users_level()
        )
    unknown = [
        each
        for each in calls
        if not is_skipped(each) and (options.stub_custom_calls or not target_of(each).callback)
    ]
    if not unknown:
        return
    from hlokit.custom_calls.kernel_names import kernel_name
    from hlokit.custom_calls.pallas import obstacle

    firsts: dict[tuple[str, str | None], Instruction] = {}
    for each in unknown:
        firsts.setdefault((each["custom_call_target"], kernel_name(each)), each)
    place = unknown[0].locate()
    names = ", ".join(_described(*key, own_line(call)) for key, call in firsts.items())
    if not options.stub_custom_calls:
        remedy = _remedy(next((kernel for _, kernel in firsts if kernel), None))
        plural = "s" if len(firsts) > 1 else ""
        message = f"unknown custom call target{plural} {names}: {remedy}"
        if len(firsts) == 1 and (reason := obstacle(unknown[0])):
            message = f"cannot run {names}, because {printable(reason)}: {remedy}"
        elif reasons := [f"'{k}': {why}" for (_, k), c in firsts.items() if (why := obstacle(c))]:
            message += f" ({printable('; '.join(reasons))})"
        raise RunError(message, **place)
    warnings.warn(HloWarning(f"the results of {names} are fake", **place), stacklevel=1)


def stand_in(call: Instruction, options: RunOptions) -> Function:
    """For a call that `announce` has let pass."""

    def refuse(*_: Value) -> Value:
        line = own_line(call)
        source = f" from {printable(str(line))}" if line else ""
        raise RunError(
            f"the run reached a Python callback{source}, which exists only in the "
            "process that made the module. If it is an error check, as in Equinox and Diffrax, "
            f"the check has failed. Otherwise {_remedy(call['custom_call_target'])}",
            **call.locate(),
        )

    if not (options.stub_custom_calls or is_skipped(call)):
        return refuse
    from hlokit.fake_data.values import fake_value

    result = fake_value(call.shape, (options.seed,))
    return lambda *_: result


def _is_root(instruction: Instruction) -> bool:
    return instruction.parent is not None and instruction is instruction.parent.root


def _remedy(name: str | None) -> str:
    which = f" for '{printable(name)}'" if name else ""
    stubs = "use --stub-custom-calls for fake results"
    return f"supply a function{which} with --plugin FILE, or {stubs}"


def _described(target: str, kernel: str | None, line: Frame | None) -> str:
    details = ", ".join(filter(None, (kernel and f"kernel '{kernel}'", line and f"from {line}")))
    return printable(f"'{target}' ({details})" if details else f"'{target}'")
