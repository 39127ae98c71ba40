"""Parts of sharded modules."""

import numpy as np
import pytest

import hlokit
from hlokit.debug import bisect, extract, extract_snapshot, reduce_to_file
from support.faults import DropsAbsOfSquare
from support.running import PLUS, entry

SHARDED = entry(
    """x = s8[8] parameter(0)
    cut = s8[8] custom-call(x), custom_call_target="Sharding", sharding={devices=[4]<=[4]}
    mine = s8[2] custom-call(cut), custom_call_target="SPMDFullToShardShape", sharding={manual}
    each = s8[2] call(mine), to_apply=body
    whole = s8[8] custom-call(each), custom_call_target="SPMDShardToFullShape",
      sharding={devices=[4]<=[4]}
    ROOT y = s8[8] not(whole)""",
    """body { p = s8[2] parameter(0)  square = s8[2] multiply(p, p)  size = s8[2] abs(square)
    ROOT next = s8[2] collective-permute(size), channel_id=1,
      source_target_pairs={{0,1},{1,2},{2,3},{3,0}} }""",
)
X = np.int8([1, 2, 3, 4, 5, 13, 7, 8])
UNREDUCED = entry(
    """x = f32[4,4] parameter(0), sharding={devices=[1,2]<=[2]}
    a = f32[4,4] negate(x)  zero = f32[] constant(0)
    terms = f32[4] reduce(a, zero), dimensions={1}, to_apply=plus
    marked = f32[4] custom-call(terms), custom_call_target="Sharding", sharding={unreduced}
    sum = f32[4] custom-call(marked), custom_call_target="Sharding", sharding={replicated}
    ROOT y = f32[4] tanh(sum)""",
    PLUS,
)


class DoublesTerms:
    """As XLA does with any value that is called unreduced, and also wrongly with a real sum."""

    def compile(self, module, options):
        module = module.clone()
        for each in list(module.entry):
            if each["sharding"] and each["sharding"].kind == "unreduced":
                (terms,) = each.operands
                each.replace_operand(0, hlokit.Builder(module.entry).add(terms, terms))
        return hlokit.BuiltinBackend(tier="numpy").compile(module, options)


def test_bisect_looks_inside_a_shard_map():
    found = bisect(SHARDED, X, backend=DropsAbsOfSquare())
    assert str(found.place) == "device 2: each > size"
    assert found.snapshot.arguments[0].tolist() == [5, 13]


def test_reduce_leaves_a_shard_map_behind(tmp_path):
    case, output = hlokit.Snapshot(SHARDED, (X,)), tmp_path / "small.pb"
    best = reduce_to_file(case, output, disagree=True, backend=DropsAbsOfSquare()).best
    assert [each.opcode for each in best.module.instructions()] == ["parameter", "multiply", "abs"]
    assert best.arguments[0].tolist() == [13]


def test_record_inside_a_shard_map():
    part = extract_snapshot(SHARDED, "size", X, device=2)
    assert (part.arguments[0].tolist(), part.result.tolist()) == ([25, -87], [25, 87])
    shared = extract_snapshot(SHARDED, "next", X)
    assert [each.tolist() for each in hlokit.run_devices(shared)][:2] == [[49, 64], [1, 4]]
    with pytest.raises(hlokit.RunError, match="runs on 4 devices"):
        extract_snapshot(SHARDED, "size", X, device=4)


def test_a_shard_map_is_not_cut_in_two():
    part = extract(SHARDED, "whole")
    assert hlokit.run(part, X).tolist() == (~hlokit.run(SHARDED, X)).tolist()


def test_a_cut_does_not_call_a_whole_array_a_term(tmp_path):
    x = np.ones((4, 4), "f4") / 8
    assert bisect(UNREDUCED, x, backend=DoublesTerms()).place.instruction.name == "terms"
    case, output = hlokit.Snapshot(UNREDUCED, (x,)), tmp_path / "small.hlo"
    reduce_to_file(case, output, disagree=True, backend=DoublesTerms())
    left = hlokit.load(output).entry
    assert " reduce(" in str(left)
    assert "tanh" not in str(left)
    assert {each["sharding"].kind for each in left if each["sharding"]} == {
        *("tiled", "unreduced", "replicated")
    }
