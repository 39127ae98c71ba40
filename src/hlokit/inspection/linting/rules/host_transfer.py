"""`host-transfer`: a callback or a transfer to the host in each iteration of a loop."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from hlokit.analysis.costs import data_bytes
from hlokit.analysis.place import Call
from hlokit.analysis.visits import Visit
from hlokit.custom_calls.targets import target_of
from hlokit.inspection.linting.findings import LintCost, Waste
from hlokit.inspection.linting.subject import Subject, loop_around, where
from hlokit.ir.instruction import Instruction

_ROUND_TRIP = 50e-6  # seconds: about the least that a call into Python takes
_FEWEST_TRIPS = 4
_OPCODES = "custom-call", "send", "recv", "infeed", "outfeed"


def find(subject: Subject) -> Iterator[Waste]:
    stage = subject.latest
    for visit, each in stage.steps(*_OPCODES):
        is_call = target_of(each).callback
        if not (is_call or each.opcode.endswith("feed") or each.attributes.get("is_host_transfer")):
            continue
        loop = loop_around(visit)
        # A branch is how errors are raised, and how a loop reports only now and then.
        if not loop or any(e.caller.opcode == "conditional" for e in _within(visit, loop)):
            continue
        if visit.is_exact and visit.runs < _FEWEST_TRIPS:
            continue
        place, seconds = visit.place(each), visit.runs * _ROUND_TRIP
        size = visit.runs * data_bytes(
            *(each.operands if each.opcode == "send" else (each, *each.operands))
        )
        yield Waste(
            place.source or loop,
            f"{'Python is called' if is_call else 'data crosses to or from the host'} "
            f"{stage.each_iteration(visit)}",
            f"the device waits for the host at {where(place)}",
            "return the values from the loop and handle them afterwards, or call under lax.cond "
            "every so often",
            LintCost("time", seconds / (seconds + stage.seconds), size, stage.chip and seconds),
            place,
        )


def _within(visit: Visit, loop: Instruction) -> list[Call]:
    return list(itertools.dropwhile(lambda each: each.caller is not loop, visit.path))
