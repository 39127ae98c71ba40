import pytest

import hlokit
from support.devices import branching, on_devices

SUM = "ROOT total = s32[] all-reduce(x), to_apply=add"


def run(first, others, values):
    body, computations = branching(first, others)
    return on_devices(body, values, computations)


def test_collectives_in_different_branches_meet():
    others = "y = s32[] negate(x)\n ROOT sum = s32[] all-reduce(y), to_apply=add"
    assert run(SUM, others, [10, 1, 2]) == [7] * 3


def test_a_deadlock_names_the_collective_and_the_devices():
    with pytest.raises(hlokit.RunError) as caught:
        run("ROOT y = s32[] negate(x)", SUM, range(64))
    assert caught.value.message == (
        "deadlock: all-reduce 'total' can never complete: devices 1-63 reached it, "
        "but device 0 finished without taking part"
    )
    assert "all-reduce(x)" in caught.value.source_line


def test_a_deadlock_says_where_the_others_wait():
    with pytest.raises(hlokit.RunError, match="devices 1, 2 cannot get past 'spread'"):
        run(SUM, "ROOT spread = s32[] collective-broadcast(x), replica_groups={}", range(3))


def test_collectives_that_meet_must_have_one_shape():
    others = """y = s32[1] reshape(x)\n wide = s32[1] all-reduce(y), to_apply=add
        ROOT z = s32[] reshape(wide)"""
    with pytest.raises(hlokit.RunError, match="'wide' on device 1 meets 'total' on device 0"):
        run(SUM, others, [1, 2])


LOOP = """going { n = s32[] parameter(0)\n zero = s32[] constant(0)
        ROOT more = pred[] compare(n, zero), direction=NE }
    step { n = s32[] parameter(0)\n one = s32[] constant(-1)
        total = s32[] all-reduce(one), to_apply=add\n ROOT next = s32[] add(n, total) }"""
COUNT_DOWN = "p = s32[] parameter(0)\n ROOT w = s32[] while(p), condition=going, body=step"


def test_loops_of_different_lengths_deadlock():
    assert on_devices(COUNT_DOWN, [6, 6], LOOP) == [0, 0]
    with pytest.raises(hlokit.RunError, match="'total' can never complete: device 1 reached"):
        on_devices(COUNT_DOWN, [4, 6], LOOP)


def test_the_timeout_holds_across_devices():
    with pytest.raises(hlokit.RunTimeoutError, match="loop 'w'"):
        on_devices(COUNT_DOWN, [1, 1], LOOP, options=hlokit.RunOptions(timeout=0.5))


def test_an_observer_is_told_which_device_runs():
    class ByDevice(hlokit.Observer):
        def __init__(self):
            self.seen = []

        def switch(self, device):
            self.device = device

        def __call__(self, instruction, operands, result):
            if instruction.name == "total":
                self.seen.append((self.device, int(operands[0]), int(result)))

    observer = ByDevice()
    options = hlokit.RunOptions(observer=observer)
    on_devices(f"x = s32[] parameter(0)\n {SUM}", [1, 2, 4], options=options)
    assert sorted(observer.seen) == [(0, 1, 7), (1, 2, 7), (2, 4, 7)]
