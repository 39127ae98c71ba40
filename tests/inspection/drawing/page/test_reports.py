"""The page says what the commands say, also where layers share a computation."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from ml_dtypes import bfloat16

import hlokit
from hlokit.cli.main import main
from hlokit.inspection import diff, lint, memory
from hlokit.units import format_bytes
from support.inspected import layered
from support.shared_callee import SHARED, SICK_WITHOUT_SUM

VARIANCES = """HloModule jit_f
spread {
  p = bf16[64] parameter(0)
  square = bf16[64] multiply(p, p), metadata={op_name="spread/mul"}
  limit = bf16[] constant(400)
  limits = bf16[64] broadcast(limit), dimensions={}
  less = bf16[64] subtract(limits, square), metadata={op_name="spread/sub"}
  ROOT root = bf16[64] sqrt(less), metadata={op_name="spread/sqrt"}
}
ENTRY main {
  x = bf16[64] parameter(0)
  y = bf16[64] parameter(1)
  first = bf16[64] call(x), to_apply=spread,
    metadata={op_name="jit(f)/healthy/jit(g)" source_file="net.py" source_line=3}
  second = bf16[64] call(y), to_apply=spread,
    metadata={op_name="jit(f)/sick/jit(g)" source_file="net.py" source_line=5}
  ROOT both = bf16[64] add(first, second), metadata={op_name="jit(f)/out/add"}
}"""


def hlo(command):
    return CliRunner().invoke(main, command, catch_exceptions=False).stdout


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = hlokit.parse(VARIANCES)
    for name, most in (("rough", 19.9), ("nan", 21)):
        arguments = [np.linspace(*e, 64).astype(bfloat16) for e in ((1, 2), (19, most))]
        hlokit.save(hlokit.Snapshot(module, tuple(arguments)), f"{name}.pb")
    own = VARIANCES[VARIANCES.index("spread {") : VARIANCES.index("ENTRY")]
    own = own.replace("spread {", "own {").replace("sqrt(less)", "rsqrt(less)")
    new = VARIANCES.replace("ENTRY", f"{own}ENTRY").replace(
        "(y), to_apply=spread", "(y), to_apply=own"
    )
    (tmp_path / "new.hlo").write_text(new)


@pytest.mark.parametrize(
    ("command", "keys", "drawing"),
    [
        ("run nan.pb --check nan", [0, "check"], "nan.pb --color nan"),
        ("precision rough.pb", ["scopes", 0, "worst"], "rough.pb --color precision"),
        ("diff rough.pb new.hlo", ["changes", 0, "places", 0], "new.hlo --diff rough.pb"),
    ],
)
def test_the_page_has_the_scope_and_the_callers_of_the_command(read, files, command, keys, drawing):
    place = json.loads(hlo(f"{command} --json"))
    for key in keys:
        place = place[key]
    page = read(hlo(f"view {drawing} --format html"))
    assert page.selected == place["instruction"]
    assert (
        page.texts("#details p") == [place["scope"], place["source"]] == ["sick/spread", "net.py:5"]
    )
    assert [each.split()[0] for each in page.path[1:]] == [e["caller"] for e in place["path"]]
    assert "Source\nnet.py:5" in page.text("#details")


def test_each_caller_and_layer_has_its_own_error(read, files):
    rows = json.loads(hlo("precision rough.pb --json"))["scopes"]
    added = {each["scope"].partition("/")[0]: f"{each['added']:.1e}" for each in rows}
    page = read(hlo("view rough.pb --color precision --format html"))
    assert page.selected == "less"
    guilty = page.style('[data-name="less"] .face', "fill"), page.texts("#details pre")[0]
    page.choose("main", "#path")
    page.box("first").dblclick()
    page.select("less")
    assert page.style('[data-name="less"] .face', "fill") != guilty[0]
    assert page.texts("#details pre")[0] != guilty[1]
    page = read(hlo("view rough.pb --color precision --by scope --format html"))
    assert dict(zip(page.names(".group"), page.texts(".group .share"))) == added


def test_a_removed_instruction_is_under_the_caller_that_changed(read):
    new = hlokit.parse(SICK_WITHOUT_SUM)
    page = read(new, color=diff(hlokit.parse(SHARED), new))
    page.choose("all-reduce", "#list")
    assert page.path == ["main", "second (own)"]
    assert page.texts("#details p") == ["sick/root"]
    page.choose("main", "#path")
    assert page.names(".colored") == ["second"]


def test_every_caller_of_a_changed_computation_is_marked(read):
    new = hlokit.parse(SHARED.replace("sqrt(", "abs("))
    found = diff(hlokit.parse(SHARED), new)
    page = read(new, "#both", color=found)
    assert page.names(".colored") == ["first", "second"]
    page.box("second").dblclick()
    assert page.names(".colored") == ["root"]
    assert read(new, color=found, by="scope").texts(".group .share") == ["1 change"] * 2


def test_a_long_diff_has_totals_groups_and_a_filter(read):
    old = layered([f"layer{n}" for n in range(30)])
    text = str(old).replace(" tanh(", " sine(", 25)
    new = hlokit.parse(text.replace("  ROOT", "  %idle = f32[8,8] cosine(%x)\n  ROOT"))
    page = read(new, color=diff(old, new))
    assert sorted(page.texts(".totals button")) == ["1 added", "25 changed"]
    assert page.texts(".findings summary") == ["sine25", "cosine1"]
    page.choose("1 added", ".totals")
    assert len(page.texts(".findings .row")) == 1
    page.choose("1 added", ".totals")
    page.tab.locator(".filter").press_sequentially("sine layer17")
    assert "1 of 26" in page.text("#list")
    page.click(".findings .row")
    assert page.selected == "tanh.17.0"


SCANNED = """HloModule m, is_scheduled=true
body {
  state = (s32[], f32[8,256]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  stack = f32[8,256] get-tuple-element(state), index=1
  count = f32[] convert(i)
  spread = f32[1,256] broadcast(count), dimensions={}
  saved = f32[1,256] tanh(spread),
    metadata={op_name="jit(f)/while/body/mlp/tanh" source_file="net.py" source_line=7}
  origin = s32[] constant(0)
  longer = f32[8,256] dynamic-update-slice(stack, saved, i, origin)
  one = s32[] constant(1)
  next = s32[] add(i, one)
  ROOT on = (s32[], f32[8,256]) tuple(next, longer)
}
test {
  tested = (s32[], f32[8,256]) parameter(0)
  at = s32[] get-tuple-element(tested), index=0
  limit = s32[] constant(8)
  ROOT more = pred[] compare(at, limit), direction=LT
}
ENTRY main {
  x = f32[] parameter(0)
  start = s32[] constant(0)
  blank = f32[8,256] broadcast(x), dimensions={}
  first = (s32[], f32[8,256]) tuple(start, blank)
  loop = (s32[], f32[8,256]) while(first), condition=test, body=body
  all = f32[8,256] get-tuple-element(loop), index=1
  few = f32[8,32] slice(all), slice={[0:8], [0:32]},
    metadata={op_name="jit(f)/slice" source_file="net.py" source_line=9}
  begun = (f32[8,32]{1,0:T(8,128)S(1)}, f32[8,32], u32[]) copy-start(few)
  near = f32[8,32]{1,0:T(8,128)S(1)} copy-done(begun)
  ROOT out = f32[8,32] negate(near)
}"""


def test_a_row_of_memory_leads_to_its_python_line(read):
    page = read(hlokit.parse(SCANNED))
    page.click("#show-memory")
    page.choose("f32[8,256]", "#alive")
    assert (page.selected, page.texts("#details p")) == ("saved", ["mlp", "net.py:7"])
    page.choose("VMEM", "#spaces")
    page.tab.reload()
    page.choose("net.py:9", "#alive")
    assert page.selected == "few"


def test_memory_has_its_peak_its_caveats_and_what_is_idle(read):
    module = hlokit.parse(SCANNED)
    found, page = memory(module), read(module)
    page.click("#show-memory")
    assert page.text("#memory-heading strong") == str(found).partition("\n")[0]
    assert str(found).splitlines()[-1] in page.text("#memory-notes")
    left, top, right, _ = page.frame("#plot")
    along = (found.peak_step + 0.5) / len(found.schedule)
    assert page.frame("#peak-line")[0] == pytest.approx(left + along * (right - left), abs=4)
    page.tab.mouse.click(left + 2, top + 9)
    assert page.text("#idle").startswith(format_bytes(found.peak_bytes - found.timeline[0]))
    page.click("#peak")
    assert f"the peak, step {found.peak_step}" in page.text("#alive h3")


def test_the_page_lists_what_lint_finds(read):
    module = hlokit.parse("""HloModule step, is_scheduled=true
    ENTRY main {
      state = f32[4096,4096] parameter(0)
      ROOT new = f32[4096,4096] negate(state),
        metadata={op_name="jit(f)/update/neg" source_file="net.py" source_line=4}
    }""")
    [finding] = lint(module).findings
    page = read(module)
    page.choose(finding.message, "#list")
    assert page.selected == finding.place.instruction.name
    assert finding.advice in page.text("#details")
    page.choose("lint", "#colorings")
    assert set(page.names(".colored")) == {each.instruction.name for each in finding.places}
    page = read(hlokit.parse(SHARED), color="lint")
    assert "No findings." in page.text("#list")


def test_it_colours_the_first_value_that_diverges(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = SHARED.replace(", num_partitions=2", "")
    arguments = np.linspace(1, 2, 256, dtype=np.float32), np.linspace(3, 9, 256, dtype=np.float32)
    wrong = SICK_WITHOUT_SUM.replace(", num_partitions=2", "").replace("sqrt(q)", "cbrt(q)")
    for name, each in (("a.pb", text), ("b.pb", wrong)):
        hlokit.save(hlokit.Snapshot(hlokit.parse(each), arguments), name)
    first = json.loads(hlo("diverge a.pb b.pb --json"))["first"]
    for place, files in ((first["b"], "b.pb --diverge a.pb"), (first["a"], "a.pb --diverge b.pb")):
        page = read(hlo(f"view {files} --format html"))
        assert page.selected == place["instruction"]
        assert page.texts("#details p")[0] == place["scope"] == "sick/root"
        assert "first to differ" in page.text("#details")
        page.choose("main", "#path")
        assert "first" not in page.names(".colored")
    assert "agree" in read(hlo("view a.pb --diverge a.pb --format html")).text("#list")
