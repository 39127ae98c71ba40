import functools

import numpy as np
import pytest

import hlokit
from hlokit.debug import reduce
from support.faults import DropsAbsOfSquare, buried
from support.running import PLUS, counting_loop, entry


def opcodes(module):
    return [each.opcode for each in module.instructions()]


@pytest.mark.parametrize("with_arguments", [False, True])
def test_planted_fault(with_arguments):
    module, _ = buried("abs_of_wrapped_square.hlo", 200)
    disagrees = functools.partial(hlokit.debug.disagrees, backend=DropsAbsOfSquare())
    tested = []

    def test(candidate):
        hlokit.verify(candidate.module)
        tested.append(candidate)
        return disagrees(candidate)

    best = reduce(
        hlokit.Snapshot(module, hlokit.fake_arguments(module) if with_arguments else None), test
    )
    assert disagrees(best)
    assert len(opcodes(best.module)) <= 4
    assert best.module.entry.root.shape.size == 1
    assert len(tested) < 100


def test_result_depends_on_the_seed_alone():
    module, _ = buried("abs_of_wrapped_square.hlo", 40)

    def test(candidate):
        return opcodes(candidate).count("xor") >= 2

    assert len({str(reduce(module, test, seed=5, jobs=jobs)) for jobs in (1, 3)}) == 1


def test_control_flow_is_flattened_and_metadata_goes():
    body = """z = f32[] constant(0)
        s = f32[] reduce(x, z), dimensions={0}, to_apply=plus
        b = f32[64] broadcast(s)
        next = f32[64] tanh(b), metadata={op_name="t"}"""
    best = reduce(counting_loop("f32[64]", body, 3, PLUS), lambda each: "tanh" in opcodes(each))
    assert opcodes(best) == ["parameter", "tanh"]
    assert "metadata" not in str(best)


def test_nan_must_still_be_computed():
    module = counting_loop("f32[]", "next = f32[] log(x)", 9)
    best = reduce(
        hlokit.Snapshot(module, (np.float32(100),)),
        functools.partial(hlokit.debug.makes_nan, options=hlokit.RunOptions(timeout=30)),
    )
    assert opcodes(best.module) == ["parameter", "log"]
    assert best.arguments[0] < 0


def test_a_loops_state_is_frozen_in_a_form_that_xla_takes():
    module = counting_loop("f32[]", "next = f32[] log(x)", 9)

    def test(candidate):
        constants = [each for each in candidate.module.instructions() if each.opcode == "constant"]
        assert all(each.shape.is_array for each in constants)
        return hlokit.debug.makes_nan(candidate, options=hlokit.RunOptions(timeout=30))

    assert "while" not in opcodes(reduce(hlokit.Snapshot(module, (np.float32(100),)), test).module)


def test_original_that_is_not_interesting():
    with pytest.raises(hlokit.HloError, match="not interesting"):
        reduce(entry("ROOT x = f32[] parameter(0)"), lambda each: False)


def test_outputs_that_do_not_matter_are_dropped():
    module = hlokit.parse("""HloModule m
        ENTRY e {
          x = f32[1] parameter(0)
          count = s32[] constant(35)
          root = f32[1] sqrt(x)
          ROOT t = (s32[], f32[1], f32[1]) tuple(count, root, x)
        }""")
    best = reduce(module, lambda each: "sqrt" in opcodes(each))
    assert opcodes(best) == ["parameter", "sqrt"]
