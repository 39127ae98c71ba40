import html
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import hlokit
from hlokit.debug import find_nonfinite, precision
from hlokit.inspection import diff, view
from support.inspected import HOSTILE, TEXT, chain, edited, hostile_module


def fills(dot):
    """The colour of each instruction's box, by its name."""
    return dict(re.findall(r'label="[^"]*?\\n([^"\\]*)\\n.*tooltip=.*fillcolor="(#\w+)"', dot))


def colored(dot, meaning):
    (color,) = re.findall(f'label="{meaning}", fillcolor="(#\\w+)"', dot)
    return {name for name, fill in fills(dot).items() if fill == color}


def test_a_small_module_is_drawn_whole_but_for_plain_reducers():
    module = hlokit.parse(TEXT)
    dot = view(module, format="dot")
    assert set(fills(dot)) == {each.name for each in module.instructions()} - {"a", "b", "plus"}
    assert "reduce (add)" in dot
    assert "model.py:12" in dot
    assert dot.count("style=dashed") == 4


def test_around_an_instruction_or_a_computation():
    module = hlokit.parse(TEXT)
    near = view(module, format="dot", around="%mixed", radius=1)
    assert set(fills(near)) == {"w", "last", "mixed", "total"}
    assert set(fills(view(module, format="dot", around="cool"))) == {"given", "cooled"}
    with pytest.raises(hlokit.HloError, match="did you mean 'mixed'"):
        view(module, format="dot", around="mixd")


def test_a_large_module_shows_its_computations_and_a_neighbourhood():
    dot = view(chain(2000), format="dot", radius=2)
    assert set(fills(dot)) == {"n1998", "n1999", "n2000"}
    assert "main\\n2,001 instructions" in dot
    assert "+ 1 not shown" in dot


def test_color_by_cost():
    colors = fills(view(hlokit.parse(TEXT), format="dot", color="cost"))
    assert colors["x"] == "#ffffff"
    assert colors["loop"] == colors["cooled"] < colors["total"] < colors["x"]  # darker is less


def test_color_by_first_nan():
    module = hlokit.parse(TEXT)
    found = find_nonfinite(module, np.full(4, 9, np.float32), np.eye(4, dtype=np.float32))
    dot = view(module, format="dot", color=found)
    assert colored(dot, "makes it") == {"root"}
    assert colored(dot, "contains it") == {"loop", "new", "cooled"}
    assert colored(dot, "uses the result") == {"on", "last", "mixed", "total"}
    with pytest.raises(hlokit.HloError, match="another module"):
        view(module.clone(), format="dot", color=found)


def test_color_by_diff():
    old = hlokit.parse(TEXT)
    new = hlokit.parse(
        edited(
            "f32[] add", "f32[] maximum", "w, last", "w, n", "  mixed", "n = f32[4] abs(last) mixed"
        )
    )
    dot = view(new, format="dot", color=diff(old, new))
    assert colored(dot, "added") == {"n"}
    assert colored(dot, "changed") == {"plus"}
    assert colored(dot, "follows from a change") == {"mixed"}
    assert colored(dot, "has changes inside") == {"total"}
    with pytest.raises(hlokit.HloError, match="new one"):
        view(old, format="dot", color=diff(old, new))


def test_names_stay_text_in_svg():
    pytest.importorskip("pygraphviz")
    module = hostile_module()
    picture = ElementTree.fromstring(view(module, format="svg", color="cost"))
    tags = {each.tag.rpartition("}")[2] for each in picture.iter()}
    assert tags <= {"svg", "g", "a", "title", "text", "path", "polygon"}
    texts = {each.text for each in picture.iter()}
    assert {HOSTILE, module.entry.root.operands[0].name} <= texts


def test_only_svg_needs_graphviz(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    module = hlokit.parse(TEXT)
    assert view(module, format="dot").startswith("digraph")
    assert view(module, format="html").startswith("<!DOCTYPE html>")
    with pytest.raises(hlokit.HloError, match=r"pip install pygraphviz"):
        view(module, format="svg")


@pytest.mark.parametrize("wrong", [{"format": "png"}, {"color": "red"}, {"radius": 0}])
def test_wrong_options(wrong):
    with pytest.raises(hlokit.HloError):
        view(hlokit.parse(TEXT), **{"format": "dot", **wrong})


def test_only_the_caller_that_loses_precision_is_coloured():
    module = hlokit.parse("""
    square { p = bf16[64] parameter(0)  ROOT s = bf16[64] multiply(p, p) }
    ENTRY e { x = bf16[64] parameter(0)  y = bf16[64] parameter(1)
      good = bf16[64] call(x), to_apply=square  bad = bf16[64] call(y), to_apply=square
      ROOT both = tuple(good, bad) }""")
    exact, inexact = (each.astype("bfloat16") for each in (np.ones(64), np.linspace(1, 2, 64)))
    lines = view(module, format="dot", color=precision(module, exact, inexact)).splitlines()
    [marked] = (each for each in lines if "an instruction in it adds" in each)
    assert "%bad = " in marked


def test_a_notebook_shows_the_page_in_a_frame_of_its_own():
    page = view(hlokit.parse(TEXT))
    assert html.unescape(page._repr_html_().split('srcdoc="')[1].split('"')[0]) == page
    assert len(repr(page)) < 50
