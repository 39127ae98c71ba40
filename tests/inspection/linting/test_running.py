import json
from pathlib import Path

import pytest

import hlokit
from hlokit.errors import UsageError
from hlokit.inspection import lint
from hlokit.testing import assert_lint_free
from support.running import PLUS, hlo

PARTICLES = Path(__file__).parents[2] / "data/lint/particles.v5e.hlo.gz"
OPTIMIZED, WRITTEN = "HloModule m, is_scheduled=true, num_partitions=2", "HloModule m"
REDUCING = f"""
{PLUS}
ENTRY e {{
  x = f32[1024] parameter(0)
  ROOT y = f32[1024] all-reduce(x), channel_id=1, replica_groups={{{{0,1}}}},
    use_global_device_ids=true, to_apply=plus, metadata={{source_file="m.py" source_line=3}}
}}"""
WHOLE = """HloModule m, num_partitions=2
ENTRY e { x = f32[8] parameter(0), sharding={devices=[2]0,1} ROOT y = f32[8] negate(x) }"""


def rules(source, **options):
    return [each.rule for each in lint(source, **options).findings]


def test_a_tpus_padding_and_its_copies():
    padding, _, copies = lint(PARTICLES).findings
    assert (padding.rule, copies.rule) == ("padding", "layout-copy")
    assert padding.place.source == "large_programs.py:96"
    assert "of 3, lies in a tile and is padded to 128" in padding.cause
    assert padding.cost.bytes >= 8_000_000 * 125 * 4


@pytest.mark.parametrize(("shape", "found"), [("[1048576,3]", ["padding"]), ("[8,1048576]", [])])
def test_padding_goes_with_a_long_axis_last(shape, found):
    body = f"ROOT x = f32{shape}{{1,0:T(8,128)}} iota(), iota_dimension=0"
    assert rules(hlokit.parse(f"{OPTIMIZED} ENTRY e {{ {body} }}")) == found


@pytest.mark.parametrize(
    ("ignored", "left"),
    [("padding", ["layout-copy"]), (["src/large_programs.py:97"], ["padding"] * 2)],
)
def test_ignoring_a_rule_or_a_line(ignored, left):
    assert rules(PARTICLES, ignore=ignored) == left


@pytest.mark.parametrize(
    "options", [{"ignore": "paddings"}, {"max_memory": "much"}, {"max_memory": -1}, {"chip": "x"}]
)
def test_a_mistake_in_the_options_is_no_pass(options):
    with pytest.raises(UsageError):
        lint(PARTICLES, **options)


def test_a_module_for_another_platform_is_checked_as_it_is():
    with pytest.warns(hlokit.HloWarning, match="for a TPU"):
        assert "padding" in rules(PARTICLES, chip="h100")


@pytest.mark.parametrize("header", [OPTIMIZED, WRITTEN])
def test_the_limit_on_a_collective(header):
    module = hlokit.parse(header + REDUCING)
    assert rules(module, max_collective="4K") == []
    (finding,) = lint(module, max_collective=4095).findings
    assert (finding.rule, finding.place.source) == ("max-collective", "m.py:3")


def test_the_limit_on_memory_which_no_line_excuses():
    module = hlokit.parse(OPTIMIZED + REDUCING)
    assert rules(module, max_memory="1M") == []
    assert rules(module, max_memory=4000, ignore="m.py:3") == ["max-memory"]


@pytest.mark.parametrize("limit", ["max_memory", "max_collective"])
@pytest.mark.parametrize("text", [WHOLE, "HloModule m ENTRY e { ROOT x = f32[] parameter(0) }"])
def test_a_limit_that_cannot_be_checked_fails(text, limit):
    with pytest.raises(AssertionError, match="could not be checked"):
        assert_lint_free(hlokit.parse(text), **{limit: "1T"})


def test_rules_that_cannot_be_checked_are_named():
    module = hlokit.parse(WHOLE)
    assert set(lint(module).unchecked) == {"copy-in-loop", "resharding", "layout-copy", "padding"}
    assert "without one" in lint(module, "mi300x").unchecked["resharding"]
    with pytest.warns(hlokit.HloWarning, match="Not checked: copy-in-loop"):
        assert_lint_free(module)


def test_the_assertion_has_the_findings():
    with pytest.raises(AssertionError, match=r"(?s)padding: .*large_programs.py:96"):
        assert_lint_free(PARTICLES)


def test_the_command_exits_with_1_where_it_finds_something():
    result = hlo("lint", PARTICLES, "--json", "--chip", "v5e")
    first, _, second = json.loads(result.stdout)["findings"]
    assert result.exit_code == 1
    assert first["places"][0]["source"] == first["source"] == "large_programs.py:96"
    assert second["cost"]["seconds"] == pytest.approx(second["cost"]["bytes"] / 820e9)
    assert hlo("lint", PARTICLES, "--ignore", "padding", "--ignore", "layout-copy").exit_code == 0


def test_a_gathered_axis_is_followed_to_where_a_gpu_moves_it_back():
    gathering = "dimensions={0}, channel_id=1, replica_groups={{0,1}}, use_global_device_ids=true"
    text = f"""{OPTIMIZED}, frontend_attributes={{hlokit.meshes="mesh<[\\"a\\"=2]>"}}
    ENTRY e {{
      x = f32[32,64] parameter(0)
      whole = f32[64,64] all-gather(x), {gathering}
      back = f32[64,64]{{0,1}} bitcast(whole)
      device = u32[] partition-id()
      rows = u32[] constant(32)
      start = u32[] multiply(device, rows)
      zero = u32[] constant(0)
      ROOT own = f32[32,64] dynamic-slice(back, start, zero), dynamic_slice_sizes={{32,64}}
    }}"""
    (finding,) = lint(hlokit.parse(text)).findings
    assert "from P(None, 'a') to P('a', None)" in finding.message


def test_a_dump_without_its_large_constants_is_still_compiled():
    pytest.importorskip("jaxlib")
    body = "x = f32[64] parameter(0) c = f32[64] constant({...}) ROOT y = f32[64] add(x, c)"
    module = hlokit.parse(f"{WRITTEN} ENTRY e {{ {body} }}")
    assert "copy-in-loop" not in lint(module, "cpu").unchecked
    assert "{...}" in hlokit.to_text(module)
