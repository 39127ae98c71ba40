"""What there is to say of the first values that differ: how far, and in which rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from hlokit.debug.divergence.arranging import (
    Block,
    blocks,
    nearest_order,
    numbers,
    relative_gap,
)
from hlokit.debug.divergence.closeness import closeness, excesses
from hlokit.debug.divergence.frontier import Frontier, Meeting, read_from, unviewed
from hlokit.debug.divergence.matching import Matches
from hlokit.debug.divergence.recording import Node, Recording
from hlokit.debug.divergence.report import Gap, Growth, Spot, Spots
from hlokit.ir.computation import Computation
from hlokit.ir.value import Array

_MOST_RANGES = 4
_INCIDENTAL = ("sharding", "frontend_attributes", "backend_config", "operand_precision")
_FAINT = 1.5
_FAR = 3  # times what rounding may do, for an element to count as one that differs


def spot(node: Node, block: Block = Block()) -> Spot:  # noqa: B008
    return Spot(node.place, node.label, block.text(node.shape))


def nearest_blocks(a: Node, b: Node, matches: Matches) -> tuple[float, Block, Block] | None:
    """The parts of the two that are most alike, with their distance."""
    if a.is_view or b.is_view or not math.prod(a.shape) * math.prod(b.shape):
        return None
    x, y = matches.value(a), matches.value(b)

    def parts(node: Node, size: int) -> Iterator[Block]:
        whole = math.prod(node.shape)
        fitting = (each for each in matches.cuts(node) if whole == size * math.prod(each))
        return itertools.chain.from_iterable(map(blocks, fitting))

    pairs = [(each, Block()) for each in parts(a, y.size)]
    pairs += [(Block(), each) for each in parts(b, x.size)]
    pairs += [(Block(), Block())] if x.size == y.size else []
    return min(((nearest_order(q.of(y), p.of(x))[0], p, q) for p, q in pairs), default=None)


def measured(a: Node, b: Node, matches: Matches) -> tuple[Spots, Gap | None]:
    if bool(a.step) != bool(b.step) or not (nearest := nearest_blocks(a, b, matches)):
        return Spots(spot(a), spot(b)), None
    _, a_block, b_block = nearest
    theirs, ours, noise, step, _ = matches.beside(b, b_block, a, a_block)
    is_far = (excesses(ours, theirs, noise, step) > _FAR).reshape(ours.shape)
    spots = Spots(spot(a, a_block), spot(b, b_block))
    if not is_far.any():
        return spots, None
    gaps = np.nan_to_num(np.abs(numbers(ours) - numbers(theirs)), nan=np.inf)
    at = np.unravel_index(np.where(is_far, gaps, 0).argmax(), ours.shape)
    gap = Gap(
        relative_gap(ours, theirs),
        int(is_far.sum()),
        ours.size,
        rows_of(is_far),
        tuple(map(int, at)),
        numbers(ours)[at].item(),
        numbers(theirs)[at].item(),
    )
    return spots, gap


def is_faint(meeting: Meeting, matches: Matches) -> bool:
    """Whether the two only just differ, as they do long after a fault that noise has hidden."""
    if not (nearest := nearest_blocks(*meeting, matches)):
        return False
    beside = matches.beside(meeting.b, nearest[2], meeting.a, nearest[1])
    return closeness(*beside[:4]).level < _FAINT


def rows_of(mask: Array) -> str:
    """An index that covers it, as `[0, 3:8, :]`."""
    parts = []
    for axis, size in enumerate(mask.shape):
        (hit,) = np.nonzero(mask.any(tuple(x for x in range(mask.ndim) if x != axis)))
        runs = np.split(hit, np.flatnonzero(np.diff(hit) > 1) + 1)
        runs = runs if len(runs) <= _MOST_RANGES else [hit]
        texts = [str(x[0]) if x.size == 1 else f"{x[0]}:{x[-1] + 1}" for x in runs]
        parts.append(":" if texts == [f"0:{size}"] else " ".join(texts))
    return f"[{', '.join(parts)}]"


def last_agreeing(meeting: Meeting, a: Frontier, b: Frontier, matches: Matches) -> Spots | None:
    """The latest input of either that both sides have, and a computed one if there is any."""
    offers = []
    for frontier, node in zip((a, b), meeting):
        for parent in frontier.agreeing_inputs(node):
            twin = meeting.b if frontier is a else meeting.a
            near = set(unviewed(twin.parents))
            link = max(matches.equals(parent), key=lambda each: each.other in near)
            pair = (spot(parent, link.block), spot(link.other, link.other_block))
            rank = parent.is_data, not read_from(parent), link.other in near, link.is_telling
            offers.append((rank, Spots(*pair) if frontier is a else Spots(*pair[::-1])))
    return max(offers, key=lambda each: each[0])[1] if offers else None


def earliest(meeting: Meeting, a: Frontier, b: Frontier) -> Meeting:
    """Goes back into a mask or a table that differs, if each side's root reads one."""

    def computed(frontier: Frontier, root: Node) -> list[Node]:
        origins = frontier.origins(root)
        sources = set(origins)
        return [x for x in origins if x.parents and read_from(x) not in sources]

    ours, theirs = computed(a, meeting.a), computed(b, meeting.b)
    alike = (Meeting(x, y) for x in ours for y in theirs if x.opcode == y.opcode)
    if ours and theirs:
        return next(alike, Meeting(ours[0], theirs[0]))
    return Meeting(next(iter(ours), meeting.a), next(iter(theirs), meeting.b))


def other_views(meeting: Meeting, a: Frontier, b: Frontier) -> Meeting | None:
    """Where like instructions read equal values, the fault lies in how those are arranged."""
    x, y = meeting
    if _work(x) != _work(y) or not (
        a.agreeing.issuperset(x.parents) and b.agreeing.issuperset(y.parents)
    ):
        return None
    for ours, theirs in zip(map(_views, x.parents), map(_views, y.parents)):
        if ours[0].is_data and ours[0].shape == theirs[0].shape:
            for one, other in itertools.zip_longest(ours[1:], theirs[1:]):
                if not (one and other and _work(one) == _work(other)):
                    return Meeting(one or x, other or y)
    return None


def _work(node: Node) -> object:
    attributes = node.instruction.attributes
    stated = (x for x in node.instruction.op.attributes if x not in _INCIDENTAL)
    plain = [attributes.get(x) for x in stated if not isinstance(attributes.get(x), Computation)]
    return node.opcode, node.shape, plain


def _views(node: Node) -> list[Node]:
    """From the value that it is a view of, to itself."""
    chain = [node]
    while chain[-1].is_view and chain[-1].parents:
        chain.append(chain[-1].parents[0])
    return chain[::-1]


def growth(recording: Recording, matches: Matches) -> list[Growth]:
    """The values at which the largest gap so far at least doubles, in the order of the run."""
    found, largest = [], 0.0
    for node in recording.nodes:
        links = [each for each in matches.links.get(node, ()) if each.is_telling]
        link = min(links, key=lambda each: each.gap, default=None)
        if link and link.gap > 2 * largest and node.is_data and not read_from(node):
            largest = link.gap
            found.append(
                Growth(spot(node, link.block), spot(link.other, link.other_block), largest)
            )
    return found
