"""What all drawings in DOT share: quoting, the style and the legend."""

from __future__ import annotations

from collections.abc import Iterable

from hlokit.errors import printable_lines, shorten
from hlokit.formats.private_paths import without_folders
from hlokit.inspection.drawing.coloring import PLAIN, Coloring
from hlokit.inspection.drawing.graphviz import EFFORT

_MOST_FINDINGS = 10
_STYLE = (
    f'graph [fontname="Helvetica", fontsize=12, labelloc=t, ranksep=0.35, {EFFORT}];',
    'node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=10, color="#94a3b8"];',
    'edge [color="#64748b", arrowsize=0.7, fontname="Helvetica", fontsize=8];',
)
# Graphviz reads escapes such as \N, and entities such as &lt;, even between quotes.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})


def quote(text: str) -> str:
    return f'"{printable_lines(text).translate(_ESCAPES)}"'


def graph(title: Iterable[str], lines: Iterable[str]) -> str:
    label = quote("\n".join(filter(None, title)))
    body = "\n  ".join([*_STYLE, f"label={label};", *lines])
    return f"digraph hlo {{\n  {without_folders(body)}\n}}\n"


def cluster(name: str, title: str) -> str:
    """Its first line."""
    style = 'style=rounded; color="#cbd5e1"; labeljust=l;'
    return f"subgraph cluster_{name} {{ label={quote(title)}; {style}"


def legend(colors: Coloring) -> list[str]:
    if colors.name == "kind":
        return []
    texts = [
        shorten(f"{e.figure} {e.message}".strip(), 70) for e in colors.findings[:_MOST_FINDINGS]
    ]
    if colors.name == "diff" and len(colors.findings) > _MOST_FINDINGS:
        texts.append("...")
    boxes = list(colors.legend.items())
    if texts:
        boxes.append(("\n".join(texts), PLAIN))
    return [
        cluster("legend", colors.title),
        *(
            f'  key{at} [label={quote(label)}, fillcolor="{fill}", height=0.25];'
            for at, (label, fill) in enumerate(boxes)
        ),
        f"  {' -> '.join(f'key{at}' for at in range(len(boxes)))} [style=invis];",
        "}",
    ]
