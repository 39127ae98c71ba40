"""`view`: a picture of a module."""

from __future__ import annotations

import contextlib
import html
from typing import Literal

from hlokit.custom_calls.targets import target_of
from hlokit.errors import HloError
from hlokit.formats.sources import Source, as_module
from hlokit.inspection.drawing.dot import to_dot
from hlokit.inspection.drawing.graphviz import BENDS_EACH, MOST_BENDS, require_graphviz, to_svg
from hlokit.inspection.drawing.page.writing import to_html
from hlokit.inspection.drawing.scene import Color, Scene
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module

FORMATS = ("dot", "svg", "html")
GROUPINGS = ("scope", "instruction")
MAX_INSTRUCTIONS = 500


class Drawing(str):
    """The text of a DOT, SVG or HTML file."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        if self.startswith("digraph"):
            return f"<pre>{html.escape(self)}</pre>"
        if self.startswith("<?xml"):
            return self[self.index("<svg") :]
        style, page = "width:100%;height:640px;border:1px solid #8884", html.escape(self)
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return f"<Drawing of {len(self):,} characters>"


def view(
    module: Source,
    *,
    format: str = "html",
    color: Color | None = "kind",
    by: Literal["scope", "instruction"] | None = None,
    around: str | None = None,
    radius: int = 3,
    max_instructions: int = MAX_INSTRUCTIONS,
    note: str = "",
) -> Drawing:
    """Draws the module, and returns the text of a DOT, SVG or HTML file, which a notebook shows.

    `color` may be a report on the module, from `find_nonfinite`, `precision`, `diverge` or `lint`,
    or a `diff` that leads to it. `by="scope"` draws the layers, as is the default for a large one.
    `around` names an instruction, which is drawn with what is within `radius` edges of it, or a
    computation. No drawing holds more than `max_instructions`. `note` is shown with the drawing.
    """
    if format not in FORMATS:
        raise HloError(f"the formats are dot, svg and html, not {format!r}")
    if by not in (None, *GROUPINGS):
        raise HloError(f"by is 'scope' or 'instruction', not {by!r}")
    if by == "scope" and around is not None:
        raise HloError("an overview by scope is of the whole module, and not around a name")
    if radius < 1 or max_instructions < 1:
        raise HloError("radius and max_instructions must be at least 1")
    if format == "svg":
        require_graphviz()
    if color is None:
        color, note = "kind", f"The run made no NaN. {note}".strip()
    module = _as_it_ran(as_module(module), color)
    centre = None if around is None else _named(module, around)
    scene = Scene(module, color, by, centre, radius, max_instructions, note)
    if format == "html":
        return Drawing(to_html(scene))
    most_bends = BENDS_EACH * max_instructions
    if format == "dot":
        return Drawing(to_dot(scene, most_bends))
    return Drawing(to_svg(to_dot(scene, min(most_bends, MOST_BENDS))))


def _as_it_ran(module: Module, color: Color) -> Module:
    """A run looks into Pallas kernels, and so its places are in a copy that has them open."""
    if isinstance(color, str) or not any(target_of(e).users_code for e in module.instructions()):
        return module
    from hlokit.debug.nonfinite import NonFinite
    from hlokit.debug.precision_report import PrecisionReport

    places = [color.place] if isinstance(color, NonFinite) else []
    places += color.places if isinstance(color, PrecisionReport) else ()
    ran = next((each.instruction.module for each in places), None)
    return ran if ran is not None and ran.source is module.source else module


def _named(module: Module, name: str) -> Instruction | Computation:
    try:
        return module.instruction(name)
    except HloError as error:
        with contextlib.suppress(HloError):
            return module.computation(name)
        raise HloError(error.message, file=module.source.file) from None
