import pytest

import hlokit
from support.devices import branching, on_devices

RING = 'frontend_attributes={_xla_send_recv_source_target_pairs="{{0,1},{1,2},{2,0}}"}'


def test_a_permute_gives_zeros_to_a_device_that_is_no_target():
    body = """a = s32[] parameter(0)\n b = s32[2] parameter(1)
        ROOT r = (s32[], s32[2]) collective-permute(a, b), source_target_pairs={{0,2},{2,1}}"""
    results = on_devices(body, [(n, [n, -n]) for n in (1, 2, 3)])
    assert results == [(0, [0, 0]), (3, [3, -3]), (1, [1, -1])]


HALO = """p = s32[4] parameter(0)
    out = s32[5] constant({-1, -1, -1, -1, -1})
    zero = s32[] constant(0)\n three = s32[] constant(3)\n far = s32[] constant(99)
    head = (s32[]) tuple(zero)\n last = (s32[]) tuple(three)\n tail = (s32[]) tuple(far)
    from = ((s32[]), (s32[])) tuple(last, head)
    to = ((s32[]), (s32[])) tuple(head, tail)
"""
BOTH_WAYS = "source_target_pairs={{0,1},{1,2},{2,0},{0,2},{1,0},{2,1}}, slice_sizes={{1},{2}}"


@pytest.mark.parametrize(
    "lines",
    [
        f"ROOT r = s32[5] collective-permute(p, out, from, to), {BOTH_WAYS}",
        f"""s = (s32[4], s32[5], u32[], u32[]) collective-permute-start(p, out, from, to),
            {BOTH_WAYS}\n ROOT r = s32[5] collective-permute-done(s)""",
    ],
)
def test_a_permute_in_place_uses_the_nth_offsets_for_the_nth_pair(lines):
    results = on_devices(HALO + lines, [[10 * n + at for at in range(4)] for n in range(3)])
    assert results == [[23, -1, -1, 10, 11], [3, -1, -1, 20, 21], [13, -1, -1, 0, 1]]


def transfer(attributes):
    return f"""p = s32[] parameter(0)\n t = token[] after-all()
        r = (s32[], u32[], token[]) recv(t), {attributes}
        s = (s32[], u32[], token[]) send(p, t), {attributes}
        sent = token[] send-done(s), {attributes}
        got = (s32[], token[]) recv-done(r), {attributes}
        ROOT value = s32[] get-tuple-element(got), index=0"""


def test_send_and_recv_between_replicas_and_between_partitions():
    assert on_devices(transfer(f"channel_id=0, {RING}"), range(6), replicas=3) == [4, 5, 0, 1, 2, 3]
    assert on_devices(transfer(f"channel_id=1, {RING}"), range(6), replicas=2) == [2, 0, 1, 5, 3, 4]


def test_without_pairs_a_device_sends_to_itself():
    assert on_devices(transfer("channel_id=1"), [7, 8]) == [7, 8]


def crossed(first, second):
    """Sends `p` and then `-p`, and receives on the channels `first` and `second`."""
    lines = ["p = s32[] parameter(0)\n v1 = s32[] copy(p)\n v2 = s32[] negate(p)"]
    lines.append("t = token[] after-all()")
    for n in (1, 2):
        lines.append(f"""s{n} = (s32[], u32[], token[]) send(v{n}, t), channel_id={n}, {RING}
            sent{n} = token[] send-done(s{n}), channel_id={n}""")
    for n in (first, second):
        lines.append(f"""r{n} = (s32[], u32[], token[]) recv(t), channel_id={n}, {RING}
            got{n} = (s32[], token[]) recv-done(r{n}), channel_id={n}
            x{n} = s32[] get-tuple-element(got{n}), index=0""")
    lines.append(f"ROOT both = (s32[], s32[]) tuple(x{first}, x{second})")
    return on_devices("\n".join(lines), [1, 2, 3], partitions=3)


def test_transfers_meet_by_channel_or_else_in_order():
    assert crossed(2, 1) == [(-3, 3), (-1, 1), (-2, 2)]
    assert crossed(4, 3) == [(3, -3), (1, -1), (2, -2)]


def test_a_recv_is_done_in_the_next_iteration():
    on, state = f"channel_id=0, {RING}", "(s32[], (s32[], u32[], token[]))"
    loop = f"""going {{
            state = {state} parameter(0)\n n = s32[] get-tuple-element(state), index=0
            two = s32[] constant(2)\n ROOT more = pred[] compare(n, two), direction=LT }}
        step {{
            state = {state} parameter(0)\n n = s32[] get-tuple-element(state), index=0
            pending = (s32[], u32[], token[]) get-tuple-element(state), index=1
            got = (s32[], token[]) recv-done(pending), {on}
            value = s32[] get-tuple-element(got), index=0
            t = token[] get-tuple-element(got), index=1
            twice = s32[] add(value, value)
            r = (s32[], u32[], token[]) recv(t), {on}
            s = (s32[], u32[], token[]) send(twice, t), {on}
            sent = token[] send-done(s), {on}
            one = s32[] constant(1)\n next = s32[] add(n, one)
            ROOT out = {state} tuple(next, r) }}"""
    body = f"""p = s32[] parameter(0)\n t = token[] after-all()\n zero = s32[] constant(0)
        r = (s32[], u32[], token[]) recv(t), {on}
        s = (s32[], u32[], token[]) send(p, t), {on}
        sent = token[] send-done(s), {on}
        start = {state} tuple(zero, r)
        end = {state} while(start), condition=going, body=step
        pending = (s32[], u32[], token[]) get-tuple-element(end), index=1
        got = (s32[], token[]) recv-done(pending), {on}
        ROOT value = s32[] get-tuple-element(got), index=0"""
    assert on_devices(body, [1, 2, 3], loop) == [4, 8, 12]


ONE_WAY = 'channel_id=0, frontend_attributes={_xla_send_recv_source_target_pairs="{{0,1}}"}'
SEND = f"""t = token[] after-all()\n s = (s32[], u32[], token[]) send(x, t), {ONE_WAY}
    sent = token[] send-done(s), {ONE_WAY}\n ROOT y = s32[] negate(x)"""
RECV = f"""t = token[] after-all()\n r = (s32[], u32[], token[]) recv(t), {ONE_WAY}
    got = (s32[], token[]) recv-done(r), {ONE_WAY}
    ROOT y = s32[] get-tuple-element(got), index=0"""


def test_a_send_in_one_branch_reaches_a_recv_in_another():
    body, computations = branching(SEND, RECV)
    assert on_devices(body, [5, 6, 7], computations) == [-5, 5, 0]


@pytest.mark.parametrize(
    ("branches", "message"),
    [
        ((SEND, "ROOT y = s32[] negate(x)"), "send 's' .* device 0 reached it, but device 1"),
        (("ROOT y = s32[] negate(x)", RECV), "recv 'r' .* device 1 reached it, but device 0"),
    ],
)
def test_half_a_transfer_is_an_error(branches, message):
    body, computations = branching(*branches)
    with pytest.raises(hlokit.RunError, match=message):
        on_devices(body, [5, 6], computations)
