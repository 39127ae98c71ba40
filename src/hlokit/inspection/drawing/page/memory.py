"""What the page knows of a module's memory. `scripts/memory.js` reads it."""

from __future__ import annotations

from typing import Any

from hlokit.analysis.chips import chip_for
from hlokit.analysis.place import Place
from hlokit.errors import printable_lines
from hlokit.inspection.drawing.page.contents import Contents
from hlokit.inspection.memory_use.arrays import LiveArray, grouped
from hlokit.inspection.memory_use.fitting import fit
from hlokit.inspection.memory_use.origins import KINDS
from hlokit.inspection.memory_use.picture import COLOURS
from hlokit.inspection.memory_use.plot import fullest_steps
from hlokit.inspection.memory_use.tables import caveats, headline, space_name
from hlokit.inspection.memory_use.usage import Memory
from hlokit.inspection.memory_use.wording import padding_of, place_of

_COLUMNS = 600


def memory_contents(found: Memory, contents: Contents) -> dict[str, Any]:
    """A column stands for the fullest of its steps, and only what is alive at one is listed."""
    steps = fullest_steps(found, min(_COLUMNS, len(found.schedule)))
    chip = chip_for(found.module, None)
    verdicts = [fit(found.module, found._plan, chip).verdict] if chip else []
    string, kinds = contents.string, list(found.timelines)

    def array(each: LiveArray) -> tuple[int, ...]:
        place = contents.place(each.place or Place(each.instruction))
        return each.bytes, each.steps[0], each.steps[-1], contents.numbers[each.instruction], *place

    return {
        "peak": found.peak_bytes,
        "space": found.space,
        "spaceName": space_name(found.space),
        "headline": printable_lines(headline(found)),
        "caveats": [*caveats(found), *verdicts],
        "length": len(found.schedule),
        "steps": steps,
        "places": [contents.place(found.place(step)) for step in steps],
        "kinds": [
            [KINDS[kind], COLOURS[kind], [timeline[step] for step in steps]]
            for kind, timeline in found.timelines.items()
        ],
        "groups": [
            [
                kinds.index(group.arrays[0].kind),
                string(str(group.arrays[0].shape.plain)),
                string(", ".join(filter(None, [place, padding_of(group)]))),
                list(map(array, group.arrays)),
            ]
            for group in grouped(found._alive_at_any(steps), "array")
            for place in [place_of(group) if group.source or group.path else group.scope]
        ],
    }
