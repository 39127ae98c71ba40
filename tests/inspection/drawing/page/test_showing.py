"""What the page shows: layers, memory, and each colouring."""

import re

import numpy as np
import pytest
from click.testing import CliRunner

import hlokit
from hlokit.cli.main import main
from hlokit.debug import find_nonfinite, precision
from hlokit.inspection import diff, view
from support.dumps import plane, write_profile
from support.inspected import HOSTILE, TEXT, blocks, chain, edited, hostile_module, layered
from support.shared_callee import SHARED as LAYERS

SHARED = """HloModule shared
safe { s = f32[] parameter(0)  ROOT same = f32[] copy(s) }
risky { r = f32[] parameter(0)  ROOT root = f32[] sqrt(r) }
choose {
  given = f32[] parameter(0)
  one = s32[] constant(1)
  ROOT either = f32[] conditional(one, given, given), branch_computations={safe, risky}
}
ENTRY main {
  x = f32[] parameter(0)
  size = f32[] abs(x)
  first = f32[] call(size), to_apply=choose
  minus = f32[] negate(size)
  second = f32[] call(minus), to_apply=choose
  ROOT both = f32[] add(first, second)
}"""


def test_a_large_model_opens_as_its_layers(read):
    page = read(blocks(4, extra=60))
    layers = ["embed", "Block_0", "Block_1", "Block_2", "Block_3", "head"]
    assert set(layers) <= set(page.names(".group"))
    assert all(page.is_inside(f'[data-name="{name}"]') for name in layers)
    assert not page.names(".node")
    assert re.search("\N{MULTIPLICATION SIGN}4.*80.0%", page.texts('[data-name="Block_*"]')[0])


def test_a_layer_opens_in_place_down_to_its_weight(read):
    page = read(blocks(4), by="scope")
    before = page.frame('[data-name="head"]')
    page.click('[data-name="head"] .toggle')
    assert page.names() == ["w.9", "dot_general_with_a_long_name.9", "tanh.9.0"]
    assert page.frame('[data-name="head"]')[1] == pytest.approx(before[1], abs=150)
    assert page.names(".open").count("head") == 1
    page.select("w.9")
    page.tab.reload()
    assert (page.selected, page.path) == ("w.9", ["all layers", "head", "w.9"])
    page.press("Escape")
    assert (page.names(), page.selected) == ([], "head")


def test_a_layer_has_an_address(read):
    page = read(blocks(4), "#Block_2/mlp")
    assert page.selected == "mlp"
    page.press("ArrowUp")
    assert "scope=Block_2/attention" in page.address


def test_without_layers_it_opens_on_the_costliest_work(read):
    module = hlokit.parse(edited("negate(%n299)", "add(%n299, %n0)", text=str(chain(600))))
    assert read(module).selected == "n300"


def test_small_shares_have_digits(read):
    assert read(layered([""] * 400)).text("#list .row small >> nth=0") == "0.150%"


def test_the_path_names_the_call_that_made_the_nan(read):
    module = hlokit.parse(SHARED)
    page = read(module, color=find_nonfinite(module, np.float32(4)))
    assert (page.selected, page.path) == ("root", ["main", "second", "either (risky)"])
    assert "makes a NaN" in page.text("#details")
    page.press("Escape")
    page.press("Escape")
    assert page.selected == "second"
    page.press("ArrowRight")
    page.click('[data-name="either"] .enter')
    assert page.selected == "root"
    page.choose("main", "#path")
    page.box("first").dblclick()
    assert not page.names(".colored")


def test_a_shared_computation_has_the_scope_and_line_of_the_way_to_it(read):
    module = hlokit.parse(LAYERS.replace(", num_partitions=2", ""))
    ones = np.ones(256, np.float32)
    page = read(module, color=find_nonfinite(module, ones, -ones))
    assert page.selected == "root"
    assert page.texts("#details p") == ["sick/root", "net.py:5"]
    page.choose("main", "#path")
    page.box("first").dblclick()
    assert page.texts("#details p") == ["healthy/root", "net.py:3"]


@pytest.mark.parametrize("has_nan", [True, False])
def test_it_says_that_arguments_were_fake_and_that_there_was_no_nan(read, has_nan):
    text = SHARED if has_nan else SHARED.replace("negate", "copy")
    result = CliRunner().invoke(main, "view - --color nan --format html", input=text)
    notice = read(result.stdout).text("#notice")
    assert "fake" in notice
    assert ("no NaN" in notice) is not has_nan


def test_changes_that_have_no_box_have_details(read):
    old = edited(
        "cooling", "cooling, num_partitions=2", "  zero =", "  idle = f32[4] cosine(x) zero ="
    )
    new = hlokit.parse(TEXT)
    page = read(new, color=diff(hlokit.parse(old), new))
    page.choose("idle", "#list")
    assert "cosine(" in page.text("#details")
    page.choose("cooling", "#list")
    page.tab.reload()
    assert "num_partitions" in page.text("#details")


def test_a_click_on_the_memory_plot_leads_to_what_is_alive(read):
    module = hlokit.parse("""HloModule m, is_scheduled=true
    ENTRY main {
      x = f32[] parameter(0)
      wide = f32[1024] broadcast(x), dimensions={}
      few = f32[2] slice(wide), slice={[0:2]}
      ROOT out = f32[2] negate(few)
    }""")
    page = read(module)
    page.click("#show-memory")
    assert "4.0 KiB" in page.text("#memory-heading")
    page.choose("f32[1024]", "#alive")
    assert page.selected == "wide"
    _, top, right, _ = page.frame("#plot")
    page.tab.mouse.click(right - 3, top + 9)
    assert "f32[1024]" not in page.text("#alive")
    page.tab.reload()
    page.choose("out", "#alive h3")
    assert page.selected == "out"


def test_colors_by_measured_time(read, tmp_path):
    events = [
        (name, start, length, {"hlo_op": name, "program_id": 1})
        for name, start, length in (("tanh.0.0", 0, 750), ("tanh.1.0", 800, 250))
    ]
    file = tmp_path / "vm.xplane.pb"
    write_profile(file, {1: layered(["a", "b"])}, plane("/host:CPU", {"thread": events}))
    page = read(hlokit.load(file), by="scope")
    assert page.texts(".group .share") == ["50.0%", "50.0%"]
    page.choose("time", "#colorings")
    assert page.texts(".group .share") == ["75.0%", "25.0%"]
    page.choose("tanh.0.0", "#list")
    assert "0.75 ms, 75.0% of a run" in page.text("#details")


def test_colors_by_the_error_that_is_added(read):
    module = hlokit.parse("""ENTRY main {
      x = f32[4] parameter(0)
      rough = bf16[4] convert(x)
      ROOT back = f32[4] convert(rough)
    }""")
    page = read(module, color=precision(module, np.full(4, 1.003, np.float32)))
    assert page.names(".colored") == [page.selected] == ["rough"]
    assert "adds 3.0e-03" in page.text("#details")


def test_colors_follow_the_switch_and_the_system_theme(read):
    page = read(hlokit.parse(TEXT))
    face = '[data-name="x"] .face'
    assert page.style(face, "fill") == "rgb(219, 234, 254)"
    page.choose("cost", "#colorings")
    assert page.style(face, "fill") == "rgb(255, 255, 255)"
    page.tab.emulate_media(color_scheme="dark")
    assert page.style(face, "fill") == page.style("body", "backgroundColor") == "rgb(22, 27, 38)"


def test_names_and_metadata_stay_text(read):
    page = read(hostile_module(), note=HOSTILE)
    page.search("onerror")
    page.press("Enter")
    page.click("#show-memory")
    page.tab.reload()
    assert page.tab.title() == page.text("#notice") == HOSTILE
    assert HOSTILE in page.text("#details")
    page.choose("Layers", "#views")
    assert not page.texts("img, b")


def test_a_broken_module_is_still_drawn(read):
    assert "mixed" in read(hlokit.parse(edited("dot(w, last)", "dot(w)"))).names()


def test_the_page_loads_nothing():
    page = view(hlokit.parse(TEXT))
    assert "default-src 'none'" in page
    assert not re.search(r"https?:|\bsrc=|\bhref=|@import", page)
