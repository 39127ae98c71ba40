"""Puts the page together.

The module travels as JSON, and the scripts put its words in text nodes. The page's own policy lets
it load nothing, and run no script but ours.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import html
import json
from importlib import resources
from string import Template
from typing import Any

from hlokit.analysis.memory import DEVICE, plan_memory
from hlokit.errors import HloError, printable_lines
from hlokit.formats.private_paths import without_folders
from hlokit.inspection.drawing.page.contents import Contents
from hlokit.inspection.drawing.page.memory import memory_contents
from hlokit.inspection.drawing.scene import Scene
from hlokit.inspection.memory_use.usage import Memory
from hlokit.inspection.unverified import unverified
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction

_STYLES = ("theme", "page", "drawing")
# They share one scope. Only main.js does more than to define things.
_SCRIPTS = (
    *("elements", "model", "camera", "layered", "wrapped", "boxes", "graph", "ports", "overview"),
    *("drawing", "place", "address", "walking", "rows", "details", "search", "findings", "sidebar"),
    *("memory", "bars", "panels", "main"),
)


def to_html(scene: Scene) -> str:
    data = json.dumps(_data(scene), separators=(",", ":"), check_circular=False)
    script = "\n".join(['"use strict";', *(_read(f"scripts/{name}.js") for name in _SCRIPTS)])
    return Template(_read("page.html")).substitute(
        title=html.escape(printable_lines(scene.module.name)),
        style="\n".join(_read(f"styles/{name}.css") for name in _STYLES),
        data=without_folders(data).replace("<", "\\u003c"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _data(scene: Scene) -> dict[str, Any]:
    contents, colorings, around = Contents(scene.module), scene.colorings(), scene.around
    numbers = contents.numbers
    is_small = len(scene.worth_drawing) <= scene.limit
    focus = None if around is not None else scene.focus(is_small)
    data = {
        "computations": contents.computations(),
        "instructions": contents.instructions(),
        "visits": contents.visits(),
        "colorings": list(map(contents.coloring, colorings)),
        "overview": scene.overview and contents.overview(scene.overview, colorings),
        "memories": [],
        "note": printable_lines(scene.note),
        "radius": scene.radius,
        "limit": scene.limit,
        "start": {
            "overview": scene.opens_as_overview(is_small),
            "computation": numbers[around] if isinstance(around, Computation) else 0,
            "centre": numbers[around] if isinstance(around, Instruction) else None,
            "selected": numbers.get(focus),
        },
    }
    with contextlib.suppress(HloError), unverified(scene.module):  # a broken one is worth a look
        data["memories"] = [memory_contents(each, contents) for each in _memories(scene)]
    return data | {"strings": contents.strings(), "paths": contents.paths()}


def _memories(scene: Scene) -> list[Memory]:
    """One for each space that is used. The first is the one that `hlo memory` shows."""
    module = scene.module
    plan = scene.stats._plan if scene.stats else plan_memory(module)
    first = module.source.shortage.space if module.source.shortage else DEVICE
    spaces = [space for space, size in plan.totals.items() if size or space == first]
    return [Memory(module, plan, each) for each in sorted(spaces, key=lambda each: each != first)]
