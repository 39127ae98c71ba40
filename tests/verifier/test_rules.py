"""The rules that span a module. Each case is named after the label of the rule that it breaks."""

import re
from pathlib import Path

import pytest

import hlokit
from hlokit import Computation, Literal, Shape
from hlokit.ir.shape import OMITTED
from support.rules import module_text, rules_broken, shape_rule_cases

START = "s = ((f32[2]), f32[2], u32[]) async-start(<f32[2]>), calls=flip"
PIN = 'b = b(f32[2]) custom-call(<f32[2]>), custom_call_target="Pin", '
UNPIN = 'f32[2] custom-call(b), custom_call_target="Unpin", '
IN_PLACE = "output_to_operand_aliasing={{}: (0, {})}"
HOST = "channel_id=1, is_host_transfer=true"
SUM = "all-reduce(<f32[2]>), to_apply=plus"


def with_body(line, body, attributes="", header=""):
    computation = f"f {{ a = f32[2] parameter(0) {body} }}{attributes}"
    return module_text(f"r = f32[2] {line}", computations=computation, header=header)


def negation(header):
    return module_text("r = f32[2] negate(<f32[2]>)", header=header)


def on_mesh(mesh, axis):
    sharding = rf'xla.sdy.sharding="#sdy.sharding<@{mesh}, [{{\"{axis}\"}}]>"'
    meshes = r'frontend_attributes={xla.sdy.meshes={mesh = #sdy.mesh<["x"=2]>}}'
    return module_text(f"r = abs(<f32[4]>), frontend_attributes={{{sharding}}}", header=meshes)


def sharded_loop(outside, inside):
    line = f"while(<f32[2]>), condition=never, body=f, sharding={{{outside}}}"
    return with_body(line, f"n = f32[2] negate(a), sharding={{{inside}}}")


FUSE = "fusion(<f32[2]>), kind=kLoop, calls=f"

VALID = [
    module_text(START, "u = async-update(s)", "d = f32[2] async-done(u)"),
    module_text(
        "s = ((), (), u32[]) async-start(), calls=flip",
        "u = ((f32[2]), (), u32[]) async-update(s, <f32[2]>)",
        "d = f32[2] async-done(u)",
    ),
    module_text("s = copy-start(<f32[2]>)", "d = copy-done(s)"),
    module_text("s = all-reduce-start(<f32[2]>), to_apply=plus", "d = all-reduce-done(s)"),
    module_text(
        "s = all-gather-start(<f32[2]>), dimensions={0}, replica_groups={{0,1}}",
        "d = f32[4] all-gather-done(s)",
    ),
    module_text(
        "s = collective-permute-start(<f32[2]>, <f32[4]>, <(s32[])>, <(s32[])>), "
        "source_target_pairs={{0,1}}, slice_sizes={{2}}",
        "d = f32[4] collective-permute-done(s)",
    ),
    module_text("s = (f32[2], u32[], token[]) recv(<token[]>)", "d = recv-done(s)"),
    module_text(PIN + IN_PLACE, f"r = {UNPIN}{IN_PLACE}"),
    sharded_loop("devices=[2]<=[2]", 'devices=[2]0,1 metadata={op_name="x"}'),
    negation("input_output_alias={ {}: (0, {}, must-alias) }"),
    module_text(f"r = {SUM}, replica_groups={{{{0}},{{1}}}}", header="replica_count=2"),
]

BROKEN = [
    ("parameter-number", module_text("a = f32[] parameter(0)", "b = f32[] parameter(0)")),
    ("recursion", with_body("call(<f32[2]>), to_apply=f", "c = f32[2] call(a), to_apply=f")),
    ("fusion-body", with_body(FUSE, "dead = f32[2] abs(a) n = f32[2] negate(a)")),
    (
        "fusion-owner",
        module_text(
            *(f"{name} = f32[2] fusion(<f32[2]>), kind=kLoop, calls=flip" for name in "ab")
        ),
    ),
    ("execution-thread", with_body(FUSE, "n = f32[2] negate(a)", ', execution_thread="other"')),
    ("async-pair", module_text(START)),
    ("async-pair", module_text("s = copy-start(<f32[2]>)", "d = copy-done(s)", "e = copy-done(s)")),
    ("async-pair", module_text("d = f32[2] all-reduce-done(<f32[2]>)")),
    (
        "async-body",
        module_text(
            "s = ((f32[2]), f32[2]) async-start(<f32[2]>), calls=f",
            "d = f32[2] async-done(s)",
            computations="f { a = f32[2] parameter(0) b = f32[2] abs(a) c = f32[2] abs(b) }",
        ),
    ),
    (
        "signature",
        module_text("s = ((), ()) async-start(), calls=flip", "d = f32[2] async-done(s)"),
    ),
    (
        "channel",
        module_text("s = send(<f32[]>, <token[]>), channel_id=1", "d = send-done(s), channel_id=2"),
    ),
    (
        "channel",
        module_text(
            *(f"s = send(<f32[]>, <token[]>), {HOST}", f"d = send-done(s), {HOST}"),
            *(f"t = send(<s32[]>, <token[]>), {HOST}", f"e = send-done(t), {HOST}"),
        ),
    ),
    ("constrain-layout", module_text(f"a = {SUM}", f"b = {SUM}, constrain_layout=true")),
    (
        "replica-groups",
        module_text(f"r = f32[2] {SUM}, replica_groups={{{{0}}}}", header="replica_count=2"),
    ),
    (
        "sharding",
        module_text("r = abs(<f32[4]>), sharding={devices=[2]0,1}", header="num_partitions=4"),
    ),
    ("sharding-agreement", sharded_loop("devices=[2]<=[2]", "devices=[2]1,0")),
    ("shardy-mesh", on_mesh("grid", "x")),
    ("shardy-mesh", on_mesh("mesh", "y")),
    ("buffer", module_text(PIN + IN_PLACE, f"r = {UNPIN}{IN_PLACE}", f"s = {UNPIN}{IN_PLACE}")),
    ("buffer", module_text("p = b(f32[2]) parameter(0)")),
    ("entry-layout", negation("entry_computation_layout={()->f32[2]{0}}")),
    ("aliasing", negation("input_output_alias={ {}: (1, {}, may-alias) }")),
    (
        "aliasing",
        negation("input_output_alias={ {}: (0, {}, may-alias) }, buffer_donor={ (0, {}) }"),
    ),
]

MIXED = [
    "f32[2] add(<f32[2]>, <bf16[2]>)",
    "bf16[2] negate(<f32[2]>)",
    "bf16[2,2] broadcast(<f32[2]>), dimensions={0}",
    "f32[] reduce(<bf16[2]>, <bf16[]>), dimensions={0}, to_apply=plus",
]

LAYOUTS = [
    module_text("r = (f32[2,3]{0,1}) tuple(<f32[2,3]{1,0}>)"),
    module_text("r = f32[3] bitcast(<f32[2]>)"),
    module_text("r = f32[2]{0:S(5)} bitcast(<f32[2]>)"),
    module_text("r = f32[2] call(<f32[2]{0:T(8)}>), to_apply=flip"),
    module_text(f'r = f32[2,2]{{0,1}} custom-call(<f32[2,2]>), custom_call_target="t", {IN_PLACE}'),
    module_text(
        "r = f32[2,3]{1,0} abs(<f32[2,3]>)",
        header="entry_computation_layout={(f32[2,3]{1,0})->f32[2,3]{0,1}}",
    ),
]


def deep_tuple():
    shape = Shape.tuple_of([])
    for _ in range(5000):
        shape = Shape.tuple_of([shape])
    return shape


def reorder(module, first, last):
    module["is_scheduled"] = True
    first._control_predecessors, last._operands = (last,), first.operands


def foreign_call(module, first, last):
    last.op = hlokit.ops.OPS["call"]
    last["to_apply"] = module.entry.clone()


def short_constant(module, first, last):
    hlokit.Builder(module.entry).constant([1, 2])["literal"] = Literal(first.shape, b"1234")


# Text cannot spell these, but a pass can do them.
EDITS = [
    ("unique-name", lambda module, first, last: setattr(last, "name", first.name)),
    ("shape", lambda module, first, last: setattr(first, "shape", OMITTED)),
    ("shape", lambda module, first, last: setattr(first, "shape", deep_tuple())),
    ("attribute-type", lambda module, first, last: setattr(first, "_attributes", {"sharding": 1})),
    ("cycle", lambda module, first, last: setattr(first, "_operands", (last,))),
    ("ownership", lambda module, first, last: setattr(last, "_operands", (first.clone(),))),
    ("ownership", foreign_call),
    ("root", lambda module, first, last: module.add_computation(Computation("empty"))),
    ("schedule", reorder),
    ("literal", short_constant),
]


@pytest.mark.parametrize("text", VALID)
def test_valid(text):
    assert rules_broken(text, layout_sensitive=True) == []


@pytest.mark.parametrize(("rule", "text"), BROKEN, ids=[rule for rule, _ in BROKEN])
def test_broken(rule, text):
    assert rules_broken(text, allow_mixed_precision=True) == [rule]


@pytest.mark.parametrize(("rule", "edit"), EDITS, ids=[rule for rule, _ in EDITS])
def test_broken_by_an_edit(rule, edit):
    module = hlokit.parse(module_text("a = abs(<f32[2]>)", "b = abs(a)"))
    edit(module, module.instruction("a"), module.instruction("b"))
    assert rules_broken(module) == [rule]


@pytest.mark.parametrize("line", MIXED)
def test_mixed_precision(line):
    text = module_text(f"r = {line}")
    assert rules_broken(text) == ["mixed-precision"]
    assert rules_broken(text, allow_mixed_precision=True) == []


def test_a_sharding_on_a_mesh_of_the_module():
    assert rules_broken(on_mesh("mesh", "x")) == []


def test_a_value_that_is_handed_on_keeps_its_precision():
    text = module_text("r = (bf16[2]) tuple(<f32[2]>)")
    assert rules_broken(text, allow_mixed_precision=True) == ["result-shape"]


@pytest.mark.parametrize("text", LAYOUTS)
def test_layout_mismatch(text):
    assert rules_broken(text) == []
    assert rules_broken(text, layout_sensitive=True) == ["layout-mismatch"]


def test_the_manual_lists_the_labels_that_are_tested():
    tested = {case[0] for case in (*shape_rule_cases(), *BROKEN, *EDITS)} - {"ok", "stated"}
    manual = (Path(__file__).parents[2] / "docs/verifier.md").read_text()
    cells = re.findall(r"^\| (`.*?) \|", manual.partition("## Rules")[2], re.M)
    listed = set(re.findall(r"`(.*?)`", " ".join(cells)))
    assert listed == tested | {"mixed-precision", "layout-mismatch"}
