import pytest

import hlokit
from hlokit.ir.sweep import sweep

TEXT = """ENTRY e {
  x = f32[] parameter(0)
  a = f32[] sine(x)
  b = f32[] cosine(a)
  ROOT c = f32[] add(a, b)
}"""


def test_a_rule_that_raises_leaves_a_whole_graph(hlo):
    def rule(instruction):
        if instruction.name == "b":
            raise hlokit.EditError("no")
        return instruction.operands[0] if instruction.name == "a" else None

    entry = hlo.parse_and_verify_module(TEXT).entry
    with pytest.raises(hlokit.EditError):
        sweep(entry, rule)
    assert [each.name for each in entry["x"].users] == ["b", "c"]


def test_what_loses_its_last_user_goes(hlo):
    entry = hlo.parse_and_verify_module(TEXT).entry
    assert sweep(entry, lambda each: each.operands[0] if each.name == "c" else None)
    assert [each.name for each in entry] == ["x", "a"]
    assert entry.root.name == "a"
