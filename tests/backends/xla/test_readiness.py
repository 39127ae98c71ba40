from pathlib import Path

import pytest

import hlokit
from hlokit.backends.xla.readiness import is_xlas_own, unfinished
from hlokit.debug.cutting import cut

LOOP = """HloModule m, is_scheduled=true
negated { a = s32[] parameter(0)  ROOT n = s32[] negate(a) }
never { s = (s32[], s32[]) parameter(0)  ROOT no = pred[] constant(false) }
step {
  state = (s32[], s32[]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  j = s32[] get-tuple-element(state), index=1
  new = s32[] fusion(i), kind=kLoop, calls=negated
  BODY
}
ENTRY e {
  x = s32[] parameter(0)
  own = s32[] copy(x)
  start = (s32[], s32[]) tuple(START)
  loop = (s32[], s32[]) while(start), condition=never, body=step
  ROOT r = s32[] RESULT
}"""
SOUND = {
    "BODY": "ROOT next = (s32[], s32[]) tuple(new, j)",
    "START": "own, x",
    "RESULT": "get-tuple-element(loop), index=0",
}


def reason(platform="cpu", **changes):
    text = LOOP
    for name, part in {**SOUND, **changes}.items():
        text = text.replace(name, part)
    found = unfinished(hlokit.parse(text), platform)
    return found and found[0]


def test_a_parameter_that_a_loop_only_carries_needs_no_copy():
    assert reason() is None


@pytest.mark.parametrize(
    "changes",
    [
        {"START": "x, own"},
        {"START": "own, own"},
        {"RESULT": "copy(own)"},
        {"BODY": "ROOT next = (s32[], s32[]) tuple(j, i)"},
        {"BODY": "ROOT next = (s32[], s32[]) tuple(new, new)"},
        {"BODY": "late = s32[] copy(i)  ROOT next = (s32[], s32[]) tuple(new, j)"},
    ],
)
def test_missing_copies(changes):
    assert "'loop' lacks a copy" in reason(**changes)


@pytest.mark.parametrize(
    "result", ["constant(1)", "bitcast(x)", "get-tuple-element(loop), index=1"]
)
def test_a_result_needs_a_buffer_of_its_own(result):
    assert "'r' lacks a copy" in reason(RESULT=result)


def test_a_dot_that_xla_would_have_upcast():
    text = """HloModule m, is_scheduled=true
    ENTRY e {
      x = s8[3] parameter(0)
      ROOT d = s64[] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}
    }"""
    assert "mixed or narrow" in unfinished(hlokit.parse(text), "cpu")[0]


def test_what_another_compiler_left():
    for_gpu = 'copy(x), backend_config={"operation_queue_id":"0"}'
    assert "for a GPU" in reason(RESULT=for_gpu)
    assert reason("cuda", RESULT=for_gpu) is None
    assert "no negate outside a fusion" in reason(RESULT="negate(x)")


def test_async_work_may_update_the_state_in_place():
    body = """begun = ((s32[]), s32[]) async-start(j), calls=negated
      ended = s32[] async-done(begun)  ROOT next = (s32[], s32[]) tuple(new, ended)"""
    start = "own, s32[] copy(x)"
    assert reason("cuda", BODY=body, START=start) is None


def test_a_real_dump_and_its_pieces_are_known_as_xlas_own():
    module = hlokit.load(Path(__file__).parents[3] / "examples" / "digit_sorter.snapshot.pb")
    assert is_xlas_own(module, "cpu") and not is_xlas_own(module, "cuda")
    assert all(is_xlas_own(cut([each], [each]).module, "cpu") for each in module.entry)
    module.forget_signature()
    assert is_xlas_own(module, "cpu")
