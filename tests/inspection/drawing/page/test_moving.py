"""Getting about in the page, and keeping one's place."""

import numpy as np
import pytest

import hlokit
from hlokit.debug import find_nonfinite
from hlokit.inspection import view
from support.inspected import TEXT, blocks, chain, edited, layered
from support.shared_callee import SHARED

SMALL = hlokit.parse(TEXT)


def test_it_opens_on_the_entry_computation_and_a_click_gives_details(read):
    page = read(SMALL)
    assert sorted(page.names()) == sorted(each.name for each in SMALL.entry)
    page.select("mixed")
    for part in ("dot(w, last), lhs_contracting_dims={1}", "32 FLOPs", "model.py:12"):
        assert part in page.text("#details")


def test_pan_and_zoom(read):
    page = read(SMALL)
    left, top, right, _ = page.frame('[data-name="mixed"]')
    page.drag(left + 9, top + 9, 50)
    assert page.frame('[data-name="mixed"]')[0] == pytest.approx(left + 50, abs=0.5)
    assert not page.names(".selected")
    page.press("+")
    zoomed = page.frame('[data-name="mixed"]')
    assert zoomed[2] - zoomed[0] > 1.2 * (right - left)


def test_into_a_loop_a_call_and_a_fusion_and_out(read):
    page = read(SMALL)
    page.click('[data-name="loop"] .enter')
    page.box("new").dblclick()
    page.box("cooled").dblclick()
    assert sorted(page.names()) == ["heat", "less", "one", "ones", "root"]
    assert page.path == ["main", "loop", "new", "cooled (fused)"]
    assert page.selected == "root"
    page.press("Escape")
    assert page.selected == "cooled"


def test_back_forward_and_reload_keep_the_selection(read):
    page = read(SMALL, "#cooled")
    page.choose("cost", "#colorings")
    page.press("ArrowRight")
    page.select("less")
    page.tab.go_back()
    assert page.selected == "cooled"
    page.tab.go_forward()
    page.tab.reload()
    assert (page.selected, page.path[-1]) == ("less", "cooled (fused)")
    assert page.text('#colorings [aria-pressed="true"]') == "cost"


def test_a_copied_link_survives_an_edit(read):
    page = read(SMALL, "#less")
    page.choose("cost", "#colorings")
    page.click("#copy")
    page.tab.get_by_text("Copied").wait_for()
    link = page.tab.evaluate("navigator.clipboard.readText()")
    assert link.endswith(".html#less?in=loop/new/cooled&color=cost")
    longer = edited(
        "  one =", "  two = f32[] constant(2)\n  one =", "  x =", "  k = s8[] constant(0) x ="
    )
    assert read(hlokit.parse(longer), link[link.index("#") :]).selected == "less"


def test_a_name_typed_into_the_address(read):
    page = read(SMALL)
    page.tab.goto(page.tab.url.partition("#")[0] + "#next")
    assert (page.selected, page.path) == ("next", ["main", "loop (body)"])
    assert "nothing named gone" in read(SMALL, "#gone").text("#notice")
    assert read(SMALL, "#%E0%A4%A?in=x/y&radius=-1&color=red&memory=z").names()


def test_escape_ends_a_search(read):
    page = read(SMALL)
    before = page.text("#list")
    for leave_the_box in (False, True):
        page.search("MODEL.py:12")
        page.press("Enter")
        assert page.selected == "mixed"
        assert "Costliest" not in page.text("#list")
        if leave_the_box:
            page.choose("mixed", "#list")
        page.press("Escape")
        assert page.text("#list") == before
        assert not page.names(".match")


def test_matches_are_counted_told_apart_and_all_reachable(read):
    page = read(blocks(124))
    page.search("dot_general")
    for _ in range(4):
        page.press("Enter")
    assert page.text("#found") == "4 of 250"
    assert "Block_1/attention" in page.text('#list [aria-current="true"]')
    assert page.is_inside('#list [aria-current="true"] .elided span:last-child', "#list")
    page.choose("Show 50 more", "#list")
    assert len(set(page.texts("#list .row"))) == 250


def test_attributes_are_searched(read):
    sends = "".join(
        f"s{n} = f32[] all-gather(x), channel_id={n}, dimensions={{0}}\n" for n in (1, 12, 120)
    )
    page = read(hlokit.parse(f"ENTRY main {{ x = f32[] parameter(0)\n{sends}}}"))
    page.search("channel_id=12")
    assert page.names(".match") == ["s12"]


def test_the_opposite_key_goes_back(read):
    page = read(SMALL, "#last")
    seen = []
    for key in (
        "ArrowDown",
        "ArrowUp",
        "Shift+ArrowLeft",
        "ArrowDown",
        "1",
        "ArrowUp",
        "ArrowRight",
    ):
        page.press(key)
        seen.append(page.selected)
    assert seen == ["mixed", "last", "w", "mixed", "last", "loop", "on"]


def test_tab_leads_from_the_drawing_to_the_operands(read):
    page = read(SMALL)
    page.select("mixed")
    for key in ("Tab", "Tab", "Enter"):
        page.press(key)
    assert page.selected == "last"


def test_walking_through_a_computation_too_large_to_draw(read):
    page = read(chain(2000), around="n1000", radius=2)
    assert set(page.names()) == {f"n{n}" for n in range(998, 1003)}
    page.box("n1002").dblclick()
    assert set(page.names()) == {f"n{n}" for n in range(1000, 1005)}
    for _ in range(12):
        page.choose("More", "#notice")
    assert len(page.names()) == 29
    assert page.selected == "n1002"


def test_a_deep_path_ends_in_sight(read):
    name = "a_function_with_a_rather_long_name_{}".format
    calls = "".join(
        f"{name(n)} {{ p{n} = f32[] parameter(0) "
        f"call_of_{name(n)} = f32[] call(p{n}), to_apply={name(n - 1)} }}\n"
        for n in range(1, 13)
    )
    module = hlokit.parse(f"{name(0)} {{ deep = f32[] parameter(0) }}\n{calls}")
    for width in (1280, 500):
        page = read(module, "#deep", width)
        assert page.text("#here").endswith(f"({name(0)})")
        assert page.is_inside("#here span:last-child", "#path")
        assert page.frame("#path")[2] <= width


def test_panels_are_folded_and_resized(read):
    page = read(SMALL)
    edge = page.frame("#left")[2]
    page.drag(edge + 1, 400, 99)
    assert page.frame("#left")[2] == pytest.approx(edge + 100, abs=1)
    page.click("#fold-left")
    page.click("#fold-details")
    assert page.frame("#canvas")[::2] == (0, 1280)


def test_on_a_narrow_screen_nothing_covers_the_graph(read):
    page = read(chain(2000), width=500, around="n1000")
    left, top, right, bottom = page.frame("#canvas")
    assert page.frame("#notice")[3] <= top < bottom - 400
    assert (left, right, page.selected) == (0, 500, "n1000")


def test_a_higher_limit_draws_that_many(read):
    module = layered([""] * 500)
    page = read(module, max_instructions=2000)
    assert len(page.names()) == len(module.entry) == 1501
    assert "of 1,501 instructions" in read(view(module, by="instruction")).text("#notice")


def test_back_undoes_one_link(read):
    page = read(chain(6), "#n6")
    for n in (5, 4, 3, 2):
        page.choose(f"n{n}", "#details")
    page.tab.go_back()
    assert page.selected == "n3"
    page.tab.go_back()
    assert page.selected == "n4"


def test_after_a_search_the_arrows_and_the_next_match_work(read):
    page = read(blocks(2))
    page.search("tanh")
    seen = []
    for key in ("Enter", "ArrowUp", "Enter", "Enter", "Shift+Enter", "/", "Enter"):
        page.press(key)
        seen.append(page.selected.rpartition("name")[2])
    assert seen == ["tanh.0.0", ".0", "tanh.1.0", "tanh.2.0", "tanh.1.0", "tanh.1.0", "tanh.2.0"]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("A3", "A3"),
        ("layers A", "layers A"),
        ("a3 dot", "dot_general_with_a_long_name.3"),
        ('  ROOT %tanh.5.0 = f32[8,8]{1,0} tanh(f32[8,8] %d), metadata={op_name="x"}', "tanh.5.0"),
    ],
)
def test_a_search_for_a_layer_two_words_or_a_line_of_the_dump(read, query, found):
    page = read(layered([""] * 6), by="scope")
    page.search(query)
    page.press("Enter")
    assert page.selected == found


def test_a_scope_in_a_shared_computation_is_found_under_its_caller(read):
    page = read(hlokit.parse(SHARED))
    page.search("sick sqrt")
    page.press("Enter")
    assert (page.selected, page.path) == ("root", ["main", "second (shared)"])
    assert read(hlokit.parse(SHARED), "#sick/root").path == ["main", "second (shared)"]


@pytest.mark.parametrize(
    ("address", "found"),
    [("#%dead.5", "dead.5"), ("#%25dead.5", "dead.5"), ("#%64ead.5", "dead.5"), ("#mlp", "mlp")],
)
def test_an_address_may_have_a_percent_sign_or_a_layers_own_name(read, address, found):
    module = blocks(2)
    module.instruction("tanh.1.0").name = "dead.5"
    assert read(module, address).selected == found


def test_on_a_narrow_screen_a_double_click_opens_the_layer(read):
    page = read(blocks(4), width=700, by="scope")
    left, top, *_ = page.frame('[data-name="head"]')
    page.tab.mouse.click(left + 40, top + 10)
    assert page.frame('[data-name="head"]')[:2] == pytest.approx((left, top), abs=2)
    page.tab.mouse.dblclick(left + 40, top + 10)
    assert "head" in page.names(".open")


def test_on_a_phone_the_results_leave_the_match_in_sight(read):
    page = read(SMALL, width=420)
    page.search("mixed")
    page.press("Enter")
    assert page.selected == "mixed"
    assert page.frame("#canvas")[3] <= page.frame("#left")[1]


def test_on_a_phone_a_nan_is_explained_at_once(read):
    found = find_nonfinite(SMALL, np.full(4, 9, np.float32), np.eye(4, dtype=np.float32))
    page = read(SMALL, width=420, color=found)
    assert page.texts("#details pre")[0].startswith(found.message)
    assert page.is_inside("#details pre >> nth=0", "#details")
