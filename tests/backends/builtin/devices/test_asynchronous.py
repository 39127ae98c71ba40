import pytest

import hlokit
from support.devices import branching, on_devices

WRAPPED = """single { a = s32[1] parameter(0)\n ROOT b = s32[1] all-reduce(a), to_apply=add }
    both { a = s32[1] parameter(0)\n b = s32[1] all-reduce(a), to_apply=add
        ROOT c = s32[1] all-reduce(b), to_apply=add }
    double { a = s32[1] parameter(0)\n ROOT b = s32[1] call(a), to_apply=both }"""
STATE = "((s32[1]), s32[1])"
FORMS = {
    "all-reduce": ("s32[1] all-reduce-start(v), to_apply=add", "s32[1] all-reduce-done", [3, 3]),
    "all-gather": (
        "(s32[1], s32[2]) all-gather-start(v), dimensions={0}",
        "s32[2] all-gather-done",
        [3, 3],
    ),
    "permute": (
        "(s32[1], s32[1]) collective-permute-start(v), source_target_pairs={{0,1},{1,0}}",
        "s32[1] collective-permute-done",
        [2, 1],
    ),
    "wrapped": (f"{STATE} async-start(v), calls=single", "s32[1] async-done", [3, 3]),
    "two wrapped": (f"{STATE} async-start(v), calls=double", "s32[1] async-done", [6, 6]),
}


@pytest.mark.parametrize(("start", "done", "expected"), FORMS.values(), ids=FORMS)
def test_a_start_does_not_wait(start, done, expected):
    """Device 1 starts only after a broadcast that device 0 joins only after its own start."""
    spread = "spread = s32[] collective-broadcast(x), replica_groups={}"
    rest = f"""d = {done}(s), control-predecessors={{spread}}\n zero = s32[] constant(0)
        ROOT y = s32[] reduce(d, zero), dimensions={{0}}, to_apply=add"""
    body, computations = branching(
        f"v = s32[1] reshape(x)\n s = {start}\n {spread}, control-predecessors={{s}}\n {rest}",
        f"v = s32[1] reshape(x)\n {spread}\n s = {start}, control-predecessors={{spread}}\n {rest}",
    )
    assert on_devices(body, [1, 2], WRAPPED + computations) == expected


def test_the_short_spelling_of_a_wrapped_collective():
    body = """p = s32[2] parameter(0)
        s = ((s32[2]), s32[1]) reduce-scatter-start(p), dimensions={0}, to_apply=add
        ROOT d = s32[1] reduce-scatter-done(s)"""
    assert on_devices(body, [[1, 2], [10, 20]]) == [[11], [22]]


def test_a_wrapped_recv_ends_at_its_async_done():
    on = 'channel_id=0, frontend_attributes={_xla_send_recv_source_target_pairs="{{0,1},{1,0}}"}'
    state = "(s32[], u32[], token[])"
    wrapped = f"""wrapped {{ t = token[] parameter(0)\n ROOT r = {state} recv(t), {on} }}"""
    body = f"""p = s32[] parameter(0)\n t = token[] after-all()
        start = ((token[]), {state}) async-start(t), calls=wrapped
        s = {state} send(p, t), {on}\n sent = token[] send-done(s), {on}
        done = {state} async-done(start)
        ROOT value = s32[] get-tuple-element(done), index=0"""
    assert on_devices(body, [1, 2], wrapped) == [2, 1]


def test_a_start_that_the_others_never_reach_is_a_deadlock():
    body, computations = branching(
        "s = s32[] all-reduce-start(x), to_apply=add\n ROOT d = s32[] all-reduce-done(s)",
        "ROOT y = s32[] negate(x)",
    )
    with pytest.raises(hlokit.RunError, match="all-reduce-start 's' can never complete"):
        on_devices(body, [1, 2], computations)
