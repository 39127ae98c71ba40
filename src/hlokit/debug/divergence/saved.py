"""Looking for each array of a file among the values of a run."""

from __future__ import annotations

import math
import os
import re

from hlokit.debug.divergence import explaining
from hlokit.debug.divergence.matching import Link, Matches
from hlokit.debug.divergence.recording import Node, Recording, Store, record, record_arrays
from hlokit.debug.divergence.report import Parting, Spots
from hlokit.debug.divergence.sides import Side, note_fake_data
from hlokit.errors import HloError
from hlokit.formats.arrays import read_arrays
from hlokit.replay.binding import arrays_in

_UNRELATED = 0.5  # the distance between arrays that have nothing in common is about 0.7
_SAMPLES = 3  # one more than for each of two programs, since the file brings none


def against_file(side: Side, path: str, store: Store) -> Parting:
    file = read_arrays(path)
    arrays = {x.key or f"arr_{at}": x.array for at, x in enumerate(arrays_in(file)) if x.array.size}
    if not arrays:
        raise HloError("this file holds no array", file=file.file)
    note_fake_data(side)
    run, saved = record(side, store, _SAMPLES), record_arrays(file.file, arrays, store)
    matches = Matches(run, saved, swamped_too=True)
    is_first = side.name == "B"
    names = (os.path.basename(file.file), side.title)
    found = Parting(names if is_first else names[::-1])
    if not (missing := [each for each in saved.nodes if not matches.is_covered(each)]):
        return found

    def equal(key: Node) -> Link:
        return min(matches.links[key], key=lambda each: each.other.number)

    def paired(key: Node, link: Link) -> Spots:
        spots = explaining.spot(key, link.block), explaining.spot(link.other, link.other_block)
        return Spots(*spots) if is_first else Spots(*spots[::-1])

    agreeing = [each for each in saved.nodes if matches.is_covered(each)]
    if file.is_ordered:
        key = missing[0]
        like = _most_like(key, run, matches)
        before = [each for each in agreeing if each.number < key.number]
    else:  # the module's order must stand for the file's
        likes = {each: _most_like(each, run, matches) for each in missing}
        key = min(missing, key=lambda x: (getattr(likes[x], "number", math.inf), _natural(x)))
        like = likes[key]
        before = sorted(agreeing, key=lambda each: equal(each).other.number)
        before = [x for x in before if not like or equal(x).other.number < like.number]
    found.last = paired(before[-1], equal(before[-1])) if before else None
    if like:
        pair = (key, like) if is_first else (like, key)
        found.first, found.gap = explaining.measured(*pair, matches)
    else:
        found.first = (
            Spots(explaining.spot(key), None) if is_first else Spots(None, explaining.spot(key))
        )
    found.causes = [
        f"nothing in the module equals {key.label}, and this is the nearest"
        if like
        else f"nothing in the module equals {key.label}, or is near it"
    ]
    found.notes = [f"The module has {len(agreeing):,} of the file's {len(saved.nodes):,} arrays."]
    return found


def _most_like(key: Node, run: Recording, matches: Matches) -> Node | None:
    offers = []
    for node in matches.similar(key, run):
        if nearest := explaining.nearest_blocks(key, node, matches):
            offers.append((nearest[0], node.number, node))
    return min(offers)[2] if offers and min(offers)[0] < _UNRELATED else None


def _natural(key: Node) -> list[object]:
    return [
        int(x[:18]) if at % 2 else x for at, x in enumerate(re.split(r"([0-9]+)", key.label or ""))
    ]
