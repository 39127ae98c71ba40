import pytest

import hlokit
from hlokit.ir.instruction import Instruction
from hlokit.ops import OPS
from hlokit.ops.elementwise import is_total_order
from hlokit.ops.inference import infer_shape
from support.rules import module_text, rules_broken, shape_rule_cases

CASES = list(shape_rule_cases())


@pytest.mark.parametrize(("verdict", "shape", "rest"), CASES)
def test_rule(verdict, shape, rest):
    expected = [] if verdict in ("ok", "stated") else [verdict]
    assert rules_broken(module_text(f"r = {shape} {rest}")) == expected


@pytest.mark.parametrize(("shape", "rest"), [case[1:] for case in CASES if case[0] == "ok"])
def test_an_omitted_shape_is_inferred(shape, rest):
    inferred = hlokit.parse(module_text(f"r = {rest}")).entry.root.shape
    wanted = hlokit.parse_shape(shape)
    assert (inferred.plain, inferred.dynamic) == (wanted.plain, wanted.dynamic)


def test_every_opcode_that_can_stand_alone_has_a_valid_case():
    covered = {rest.partition("(")[0] for verdict, _, rest in CASES if verdict in ("ok", "stated")}
    paired = {name for name in OPS if name.endswith(("-start", "-update", "-done"))}
    assert set(OPS) - covered - paired == {"parameter", "recv", "send"}


@pytest.mark.parametrize(
    ("line", "actual", "expected"),
    [
        ("f32[<=8,3] broadcast(<f32[<=8]>), dimensions={0}", "f32[5]", "f32[5,3]"),
        ("f32[<=16] reshape(<f32[<=8,2]>)", "f32[5,2]", "f32[10]"),
        ("s32[<=8] convert(<f32[<=8]>)", "f32[5]", "s32[5]"),
    ],
)
def test_a_dynamic_result_follows_the_actual_size_of_its_operand(line, actual, expected):
    root = hlokit.parse(module_text(f"r = {line}")).entry.root
    operand = Instruction("x", OPS["parameter"], hlokit.parse_shape(actual), (), {"number": 0})
    assert infer_shape(root.clone(operand)) is hlokit.parse_shape(expected)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [("", False), (", type=TOTALORDER", True), (", order=TOTAL", True), (", order=PARTIAL", False)],
)
def test_both_spellings_of_a_total_order(attributes, expected):
    line = f"r = compare(<f32[]>, <f32[]>), direction=LT{attributes}"
    assert is_total_order(hlokit.parse(module_text(line)).entry.root) is expected


@pytest.mark.parametrize("constrained", [False, True])
def test_a_constrained_layout_is_a_side_effect(constrained):
    line = f"r = all-reduce(<f32[2]>), constrain_layout={str(constrained).lower()}, to_apply=plus"
    assert hlokit.parse(module_text(line)).entry.root.has_side_effect is constrained


def test_iota_groups_are_checked_without_listing_them():
    line = "r = f32[2] all-reduce(<f32[2]>), replica_groups=[{0},{0}]<=[{0},{0}], to_apply=plus"
    assert rules_broken(module_text(line.format(10**9))) == []


def test_the_written_shape_of_a_transfer_gives_way_as_in_xla():
    text = module_text("s = (f32[2], token[]) send(<f32[2]>, <token[]>)", "d = send-done(s)")
    with pytest.warns(hlokit.HloWarning, match="is read as"):
        module = hlokit.parse(text)
    assert module.instruction("s").shape is hlokit.parse_shape("(f32[2], u32[], token[])")
