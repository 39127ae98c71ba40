"""Text that is less than a module, or a module among other text."""

import warnings

import numpy as np
import pytest

import hlokit
from hlokit import HloError, HloWarning, ParseError

SUM = "%sum.3 = f32[2]{0} add(f32[2]{0} %a.1, f32[2]{0} %b.2)"
WHOLE = """HloModule m

plus {
  x = f32[] parameter(0)
  y = f32[] parameter(1)
  ROOT s = f32[] add(x, y)
}

ENTRY main {
  a = f32[3] parameter(0)
  zero = f32[] constant(0)
  total = f32[] reduce(a, zero), dimensions={0}, to_apply=plus, metadata={op_name="f/sum"}
  ROOT r = f32[] negate(total)
}
"""
REPORT = """Largest program allocations in hbm:

  1. Size: 4.00M
     Shape: f32[8192,2]{1,0:T(8,128)}
     XLA label: fusion.7 = f32[8192,2]{1,0:T(8,128)} fusion(points.1), kind=kLoop, calls=fused.7
     ==========================

  2. Size: 4.0K
     XLA label: %copy.2 = f32[8,128]{1,0:T(8,128)} copy(f32[8,128]{0,1} %table)
"""


def excerpt(text):
    """The module, and its one warning."""
    with pytest.warns(HloWarning) as caught:
        module = hlokit.parse(text, lenient=True)
    (warning,) = caught
    return module, str(warning.message)


@pytest.mark.parametrize(
    "text",
    [
        f"RuntimeError: INTERNAL: cannot lower {SUM} on this chip.",
        f"Traceback (most recent call last):\n  File 'a.py', line 1\nValueError: in\n{SUM}.\nSorry",
        f'It says "{SUM}" (twice',
        f"E0314 09:26:53.5 48 a.cc:1] failed: {SUM},",
        f"Why does `{SUM}, metadata={{...}}` fail?",
        f'see {SUM}, metadata={{op_name="<hidden>" source_file=<hidden>}}',
    ],
)
def test_a_quoted_instruction_runs_and_without_the_flag_is_refused(text):
    module, warning = excerpt(text)
    assert "a.1, b.2" in warning
    assert hlokit.run(module, np.float32([1, 2]), np.float32([10, 20])).tolist() == [11, 22]
    with pytest.raises(ParseError, match="--lenient") as refusal:
        hlokit.parse(text)
    assert "to start the computation" not in str(refusal.value)


def test_a_report_prints_reads_back_and_counts_its_padding():
    module, warning = excerpt(REPORT)
    assert "points.1" in warning
    assert "fused.7" in warning
    assert [module.instruction(f"excerpt/{x}").opcode for x in ("fusion.7", "copy.2")] == [
        "fusion",
        "copy",
    ]
    assert hlokit.inspection.stats(module).opcodes["fusion"] == 1
    assert 4 << 20 <= hlokit.inspection.memory(module).peak_bytes < 4.1 * 2**20
    with warnings.catch_warnings(action="ignore"):
        assert hlokit.to_text(hlokit.parse(str(module), lenient=True)) == hlokit.to_text(module)


@pytest.mark.parametrize("use", [hlokit.run, hlokit.verify, hlokit.to_proto])
def test_what_needs_a_gap_names_it(use):
    module, _ = excerpt("in %y = f32[2] sqrt(%lost.4) it fails")
    with pytest.raises(HloError, match=r"lost\.4"):
        use(module)


@pytest.mark.parametrize("ending", ["", "...\n", "  ROOT r = f32[] nega"])
def test_text_that_is_cut_short_keeps_what_came_before(ending):
    text = WHOLE[: WHOLE.index("  ROOT r")] + ending
    module, _ = excerpt(text)
    assert module.instruction("total")["to_apply"].root.opcode == "add"
    with pytest.raises(ParseError, match="--lenient"):
        hlokit.parse(text)


def test_no_prefix_of_a_module_runs_with_an_instruction_cut_short():
    """Each either gives the value of a whole instruction, or is refused."""
    a, answers = np.float32([1, 2, 4]), set()
    for length in range(WHOLE.index("  zero"), len(WHOLE) + 1):
        with warnings.catch_warnings(action="ignore"):
            try:
                result = hlokit.run(hlokit.parse(WHOLE[:length], lenient=True), a)
            except HloError:
                continue
        answers.add(str(result))
    assert answers == {"[1. 2. 4.]", "0.0", "7.0", "-7.0"}


@pytest.mark.parametrize(
    "line",
    [
        "c = f32[4] concatenate(f32[2] %a, f32[2] %b, ...), dimensions={0}",
        'c = f32[2] custom-call(f32[2] %a), custom_call_target="f", backend_config={"a":1,...',
        "c = f32[2,2] transpose(f32[2,2] %a), dimensions={1,...",
    ],
)
def test_an_instruction_with_a_part_left_out_does_not_run(line):
    module, _ = excerpt(f"failed at %{line}")
    assert "missing=" in hlokit.to_text(module)
    with pytest.raises(HloError, match="'c'"):
        hlokit.run(module, *hlokit.fake_arguments(module))


@pytest.mark.parametrize("lenient", [False, True])
def test_a_whole_module_with_mistakes_is_an_error_that_lists_them_all(lenient):
    text = WHOLE.replace("add(x, y)", "add(x y)").replace("dimensions={0}", "dimensions=0}")
    with pytest.raises(ParseError) as failure:
        hlokit.parse(text, lenient=lenient)
    assert [each.line for each in failure.value.errors] == [6, 12]


def test_a_call_means_the_latest_computation_of_its_name():
    """Though its line is the very same as an earlier one."""
    again = WHOLE.partition("\n")[2].replace("add(x, y)", "maximum(x, y)")
    module, warning = excerpt(WHOLE.partition("\n")[2] + again)
    assert "'plus' is already defined" in warning
    assert hlokit.run(module, np.float32([1, 2, 4])) == -4


def test_an_attribute_that_lost_its_comma_is_not_dropped_in_silence():
    module, _ = excerpt("""ENTRY e {
      a = f32[2,2] parameter(0)
      d = f32[2,2] cholesky(a)
        lower=true
      r = f32[2,2] negate(d)""")
    with pytest.raises(HloError, match="'d'"):
        hlokit.run(module, np.eye(2, dtype=np.float32))


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "ENTRY e {\n x = f32[2...]{0} parameter(0)\n ROOT y = f32[2] sqrt(x)",
        "ENTRY e {\n x = f32({1, 2)\n ROOT y = f32[2] sqrt(x)",
        "ENTRY e {\n y = f32[2] sqrt(x)\n y = f32[2] sqrt(x)\n y = f3",
        "ENTRY e {\n s = add(, b)\n ROOT y = f32[2] map(x), to_apply=f",
        "ENTRY e {\n y = f32[2] parameter(0)\n s = map(y), dimensions={0}, to_apply=f",
        "see %y = f32[2] all-reduce-scatteh(f32[2] %x), to_apply=plus",
        "see %y = (f32[2], u32[]) copy-start(%x)",
    ],
)
def test_damaged_text_prints_as_something_that_reads_back(text, legacy):
    with warnings.catch_warnings(action="ignore"):
        printed = hlokit.to_text(hlokit.parse(text, lenient=True, legacy=legacy))
        assert hlokit.parse(printed, lenient=True).instruction("y").shape.nbytes >= 8


@pytest.mark.filterwarnings("error")
def test_prose_after_a_module_needs_no_flag():
    module = hlokit.parse(WHOLE + "\nThis gives the wrong answer (on a TPU). Why?\n")
    assert hlokit.run(module, np.float32([1, 2, 4])) == -7


def test_text_with_no_hlo_is_refused_even_with_the_flag():
    with pytest.raises(ParseError):
        hlokit.parse("RuntimeError: out of memory (x = 3)", lenient=True)
