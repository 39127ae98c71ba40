"""`diverge`: the verdict on the outputs, and then the search for the place."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from hlokit.backends.interface import RunOptions
from hlokit.debug.divergence import explaining
from hlokit.debug.divergence.arranging import relative_gap
from hlokit.debug.divergence.causes import causes
from hlokit.debug.divergence.frontier import Frontier, first_pair
from hlokit.debug.divergence.matching import Matches
from hlokit.debug.divergence.outputs import End, Pair, judge, pair_outputs
from hlokit.debug.divergence.recording import Node, Recording, Store, record
from hlokit.debug.divergence.report import Parting, Spots
from hlokit.debug.divergence.saved import against_file
from hlokit.debug.divergence.sides import Side, introduce, is_array_file, note_fake_data, side_of
from hlokit.errors import HloError, UsageError
from hlokit.formats.atomic import StrPath
from hlokit.formats.sources import Source, as_snapshot
from hlokit.replay.binding import listed
from hlokit.replay.comparison import Comparison
from hlokit.replay.rounding import CHAOS

_DRIFT = 1e-4  # a gap between right outputs that is worth explaining
_CLEAR = 1e-3  # a value that rounding moves by less than this share can be blamed amid chaos
_PLAIN = 10  # times what random errors do to the outputs
_JUMPING = ("floor", "ceil", "round", "sign", "remainder", "convert", "reduce-precision", "sort")
_SAMPLES = 2


def diverge(
    a: Source,
    b: Source,
    *,
    inputs: StrPath | Sequence[StrPath] = (),
    options: RunOptions | None = None,
) -> Parting:
    """Runs two programs, and finds the last values that agree and the first that do not.

    It matches values, so the two need not be alike in names or structure. Each side uses its own
    recorded arguments, or those in the files `inputs`. A side with none takes the other's, and else
    both get the same fake data. One side may be the path of an .npz or safetensors file of
    activations, each of which is then looked for among the other side's values.
    """
    options = options or RunOptions()
    if is_array_file(a) and is_array_file(b):
        raise UsageError("both sides are files of arrays, but one must be a program")
    sides = [
        each if is_array_file(each) else side_of(name, as_snapshot(each), inputs, options)
        for name, each in zip("AB", (a, b))
    ]
    ours, theirs = sides
    with np.errstate(all="ignore"), contextlib.closing(Store()) as store:
        if isinstance(ours, Side) and isinstance(theirs, Side):
            return _between_programs(ours, theirs, store)
        if isinstance(ours, Side):
            return against_file(ours, str(theirs), store)
        assert isinstance(theirs, Side)
        return against_file(theirs, str(ours), store)


def _between_programs(a: Side, b: Side, store: Store) -> Parting:
    introduce(a, b)
    note_fake_data(a)
    if not (pairs := pair_outputs(a, b)):
        shapes = [str(each.snapshot.module.entry.root.shape.plain) for each in (a, b)]
        raise HloError(
            f"the two have no output of one size: A gives {shapes[0]}, and B {shapes[1]}"
        )
    gap = max(relative_gap(x.a.of(a.outputs), x.order(x.b.of(b.outputs))) for x in pairs)
    found = Parting((a.title, b.title), None, gap, notes=_notes(a, b, pairs))
    verdict = _judged(a, b, pairs) if gap < _DRIFT else None
    if verdict and verdict.matches:
        return dataclasses.replace(found, outputs=verdict)

    ours, theirs = (record(each, store, _SAMPLES) for each in (a, b))
    matches = Matches(ours, theirs)

    def frontiers(verdict: Comparison) -> tuple[Frontier, Frontier]:
        outputs = zip(pairs, verdict.outputs)
        wrong = [
            x for x, e in outputs if verdict.verdict == "unjudged" or e.mismatches or e.pattern
        ]
        return (
            _frontier(ours, matches, [x.a for x in pairs], [x.a for x in wrong]),
            _frontier(theirs, matches, [x.b for x in pairs], [x.b for x in wrong]),
        )

    if verdict is None:  # the runs so far are enough, if they explain all or a fault is plain
        verdict = judge(a, b, pairs, (ours.samples, theirs.samples))
        noise = max(_noise(a, ours), _noise(b, theirs))
        is_plain = verdict.verdict == "mismatch" and gap > _PLAIN * noise
        if not (verdict.matches or (is_plain and all(map(_has_smooth_root, frontiers(verdict))))):
            verdict = _judged(a, b, pairs)
    found.outputs = verdict
    if verdict.matches or (
        verdict.verdict == "unjudged" and not all(map(_has_clear_root, frontiers(verdict)))
    ):
        found.growth = explaining.growth(ours, matches)
        return found
    is_faint = _locate(found, *frontiers(verdict), matches)
    while is_faint and matches.tighten():
        earlier = dataclasses.replace(found)
        if not (is_faint := _locate(earlier, *frontiers(verdict), matches)):
            found = earlier
    return found


def _judged(a: Side, b: Side, pairs: list[Pair]) -> Comparison:
    verdict = judge(a, b, pairs)
    if verdict.verdict == "unjudged" and verdict.unchecked != CHAOS:
        raise HloError(f"the outputs could not be judged: {verdict.unchecked}")
    return verdict


def _noise(side: Side, recording: Recording) -> float:
    pairs = (pair for sample in recording.samples for pair in zip(sample, side.outputs))
    return max((relative_gap(x, y) for x, y in pairs if x.shape == y.shape), default=0.0)


def _has_smooth_root(frontier: Frontier) -> bool:
    """Whether the first to differ is no choice, which a near tie could have turned."""
    return all(
        each.step and not each.opcode.startswith(_JUMPING) for each in frontier.roots
    ) and bool(frontier.roots)


def _frontier(
    recording: Recording, matches: Matches, paired: list[End], wrong: list[End]
) -> Frontier:
    parts = collections.Counter((each.output, each.block.counts) for each in paired)
    in_part = any(count < math.prod(counts) for (_, counts), count in parts.items())
    in_part |= any(each.block.leading for each in paired)
    nodes = [node for each in wrong for node in recording.outputs[each.output]]
    return Frontier(recording, matches, nodes, in_part)


def _has_clear_root(frontier: Frontier) -> bool:
    def is_clear(node: Node) -> bool:
        value, noise = frontier.recording.value(node), frontier.recording.noise(node)
        return noise is not None and noise.max() < _CLEAR * np.abs(value).max()

    return any(map(is_clear, frontier.roots[:1]))


def _locate(found: Parting, a: Frontier, b: Frontier, matches: Matches) -> bool:
    """Fills in the report, and says whether the difference there is faint."""
    roots = first_pair(a, b, matches)
    meeting = explaining.earliest(roots, a, b)
    found.first, found.gap = explaining.measured(*meeting, matches)
    found.last = explaining.last_agreeing(roots, a, b, matches)
    found.causes = causes(meeting, a, b, matches)
    if found.causes:
        return False
    if views := explaining.other_views(meeting, a, b):
        found.first, found.gap = Spots(*map(explaining.spot, views)), None
        found.causes = ["the two arrange the same values differently here"]
        return False
    if not (a.suspects or b.suspects):
        found.causes = ["each side has the other's values, but gives others or in another order"]
    return explaining.is_faint(meeting, matches)


def _notes(a: Side, b: Side, pairs: list[Pair]) -> list[str]:
    notes = []
    if turned := [each.a.text(a) for each in pairs if not each.order.is_plain]:
        notes.append(f"Compared with the axes in another order: {listed(turned)}.")
    for side, ends in ((a, [x.a for x in pairs]), (b, [x.b for x in pairs])):
        paired = collections.Counter(each.output for each in ends)
        if left := [side.output_name(at) for at in range(len(side.outputs)) if at not in paired]:
            notes.append(f"Not compared, as only {side.name} has them: {listed(left)}.")
        parts = [
            x.text(side)
            for x in ends
            if x.block.leading or paired[x.output] < math.prod(x.block.counts)
        ]
        if parts:
            notes.append(f"Of {side.name}, only a part is compared: {listed(parts)}.")
        if side.differs_from_record():
            notes.append(
                f"{side.name}'s recorded result is not that of its replay, which is what is "
                "compared here: `hlo bisect` finds why."
            )
    return notes
