import json

import pytest

import hlokit
from hlokit.inspection import collectives, stats
from support.running import PLUS, counting_loop, hlo

MESH = "mesh['data'=2,'stage'=1,'model'=4]"
SHARDY = ', frontend_attributes={xla.sdy.meshes={m = #sdy.mesh<["data"=2, "model"=4]>}}'
GLOBAL = "channel_id=1, use_global_device_ids=true, to_apply=plus"
NAMED = f", sharding={{{MESH}, replicated}}"


def sharded(body, sharding=NAMED, header="", callees=""):
    return f"""HloModule jit_f, is_scheduled=true, num_partitions=8{header}
    {PLUS}{callees}
    ENTRY main {{
      x = f32[4] parameter(0){sharding}
      {body}
    }}"""


def reducing(groups, **rest):
    return sharded(f"ROOT r = f32[4] all-reduce(x), replica_groups={groups}, {GLOBAL}", **rest)


def only(text, **settings):
    [found] = collectives(hlokit.parse(text), **settings)
    return found


@pytest.mark.parametrize(
    ("groups", "axes"),
    [
        ("{{0,1,2,3},{4,5,6,7}}", ("model",)),
        ("{{0,4},{1,5},{2,6},{3,7}}", ("data",)),
        ("[4,2]<=[2,4]T(1,0)", ("data",)),
        ("[4,2]<=[8]", ("model",)),  # a part of the axis
        ("[1,8]<=[8]", ("data", "model")),
        ("[8,1]<=[8]", ()),
        ("mesh['axis_0'=4,'axis_1'=2], device_ids=([2,4]T(1,0)) {'axis_1'}", ("data",)),
        ("mesh['axis_0'=2,'axis_1'=2,'axis_2'=2] {'axis_0','axis_2'}", ("data", "model")),
        ("mesh['x'=8] {'x'}", ("x",)),
    ],
)
@pytest.mark.parametrize("names", [{}, {"sharding": "", "header": SHARDY}])
def test_axes_of_each_form_of_group(groups, axes, names):
    assert only(reducing(groups, **names)).axes == axes


def test_a_mesh_with_its_own_order_of_devices():
    mesh = "mesh['data'=2,'model'=4], device_ids=(0,2,4,6,1,3,5,7)"
    text = reducing("[4,2]<=[8]", sharding=f", sharding={{{mesh}, replicated}}")
    assert only(text).axes == ("data",)


def test_pairs_have_axes():
    pairs = "source_target_pairs={{0,4},{5,1}}"
    assert only(sharded(f"ROOT p = f32[4] collective-permute(x), channel_id=1, {pairs}")).axes == (
        "data",
    )


def test_names_come_from_the_earlier_stage_of_the_same_compilation(tmp_path):
    after = tmp_path / "module_0007.jit_f.sm_9.0_gpu_after_optimizations.txt"
    after.write_text(reducing("[2,4]<=[8]", sharding=""))
    other = reducing("{}").replace("model", "wrong")
    (tmp_path / "module_0003.jit_f.before_optimizations.txt").write_text(other)
    assert "--mesh gives them" in hlo("collectives", after).stdout
    assert "across [2,4]<=[8]" in hlo("collectives", after).stdout
    (tmp_path / "module_0007.jit_f.before_optimizations.txt").write_text(reducing("{}"))
    [row] = json.loads(hlo("collectives", after, "--json").stdout)
    assert (row["opcode"], row["bytes"], row["runs"], row["axes"]) == (
        "all-reduce",
        16,
        1,
        ["model"],
    )


def test_a_given_mesh_must_fit():
    text = reducing("[2,4]<=[8]", sharding="")
    assert only(text, mesh={"a": 2, "b": 4}).axes == ("b",)
    with pytest.raises(hlokit.HloError, match="has 16 devices, and the module runs on 8"):
        only(text, mesh={"a": 4, "b": 4})
    assert hlo("collectives", "-", "--mesh", "a=2,a=4", input=text).exit_code == 2


def test_like_ones_are_folded_and_an_async_pair_counts_once():
    gather = "replica_groups=[2,4]<=[8], dimensions={0}, channel_id=1, use_global_device_ids=true"
    line = 'metadata={source_file="m.py" source_line=%d}'
    module = hlokit.parse(
        sharded(f"""a = (f32[4], f32[16]) all-gather-start(x), {gather}, {line % 3}
        b = f32[16] all-gather-done(a)
        c = f32[16] all-gather(x), {gather}, {line % 3}
        d = f32[16] all-gather(x), {gather}, {line % 4}
        product = f32[16] multiply(b, c)
        ROOT other = f32[16] multiply(product, d)""")
    )
    rows = [
        (e.opcode, e.bytes, e.runs, e.source.line, e.needed_by.name) for e in collectives(module)
    ]
    assert rows == [("all-gather", 128, 2, 3, "product"), ("all-gather", 64, 1, 4, "other")]


def test_what_needs_it_is_found_through_tuples_fusions_and_casts():
    fused = """fused { p = f32[4] parameter(0) q = f32[4] parameter(1)
      early = f32[4] negate(p) cast = bf16[4] convert(q) shaped = bf16[2,2] reshape(cast)
      ROOT work = bf16[2,2] tanh(shaped), metadata={source_file="m.py" source_line=9} }"""
    body = f"""r = f32[4] all-reduce(x), replica_groups=[2,4]<=[8], {GLOBAL}
      noted = f32[4] custom-call(r), custom_call_target="Sharding"
      t = (f32[4], f32[4]) tuple(x, noted)
      held = (f32[4], f32[4]) opt-barrier(t)
      a = f32[4] get-tuple-element(held), index=0
      b = f32[4] get-tuple-element(held), index=1
      ROOT f = bf16[2,2] fusion(a, b), kind=kLoop, calls=fused"""
    found = only(sharded(body, callees=fused))
    assert (found.needed_by.name, found.source.line) == ("work", 9)


def test_runs_in_a_loop():
    body = "twice = f32[4] add(x, x) next = f32[4] all-reduce(twice), to_apply=plus"
    module = counting_loop("f32[4]", body, 5, PLUS)
    [found] = collectives(module)
    assert (found.runs, found.bytes, found.is_exact, found.needed_by.name) == (5, 80, True, "twice")
    endless = (
        str(module).replace("direction=LT", "direction=NE").replace("constant(5)", "constant(-1)")
    )
    assert (only(endless).runs, only(endless).is_exact) == (1, False)
    assert "1?" in hlo("collectives", "-", input=endless).stdout


def test_a_collective_that_a_tpu_writes_in_several_fusions_counts_once():
    gather = (
        "f32[16] all-gather({}), replica_groups=[2,4]<=[8], dimensions={{0}}, channel_id=1, "
        "use_global_device_ids=true"
    )
    state = "(f32[4], f32[16], u32[])"
    callees = f"""
    first {{ p = f32[4] parameter(0) g = {gather.format("p")}
      ROOT s = {state} custom-call(g), custom_call_target="AsyncCollectiveStart" }}
    last {{ q = f32[4] parameter(0) r = f32[16] parameter(1) flag = u32[] parameter(2)
      again = {gather.format("q")}
      ROOT d = f32[16] custom-call(q, r, flag, again),
        custom_call_target="AsyncCollectiveDone" }}"""
    body = f"""start = {state} fusion(x), kind=kCustom, calls=first
      a = f32[4] get-tuple-element(start), index=0
      b = f32[16] get-tuple-element(start), index=1
      c = u32[] get-tuple-element(start), index=2
      done = f32[16] fusion(a, b, c), kind=kCustom, calls=last
      ROOT work = f32[16] tanh(done)"""
    found = only(sharded(body, callees=callees))
    assert (found.runs, found.bytes, found.needed_by.name) == (1, 64, "work")


def test_a_module_from_before_partitioning_says_so():
    text = sharded("ROOT y = f32[4] negate(x)").replace(" is_scheduled=true,", "")
    done = hlo("collectives", "-", input=text)
    assert "has no collectives" in done.stdout and "come with partitioning" in done.stderr


def exchanged(text):
    """By both commands, which must agree."""
    module = hlokit.parse(text)
    total = sum(each.bytes for each in collectives(module))
    assert total == sum(stats(module).collectives.values())
    return total


@pytest.mark.parametrize("is_async", [False, True])
def test_a_combined_permute_counts_every_operand(is_async):
    pair, rest = "(f32[4], f32[1024])", "(x, y), channel_id=1, source_target_pairs={{0,1},{1,0}}"
    body = f"ROOT p = {pair} collective-permute{rest}"
    if is_async:
        body = f"""s = ({pair}, {pair}) collective-permute-start{rest}
          ROOT d = {pair} collective-permute-done(s)"""
    assert exchanged(sharded(f"y = f32[1024] parameter(1) {body}")) == 4112


def test_a_send_and_its_recv_count_once():
    pairs = "frontend_attributes={_xla_send_recv_source_target_pairs={{0,1},{1,0}}}"
    recv = f"""r = (f32[4], u32[], token[]) recv(t), channel_id=1, {pairs}
      rd = (f32[4], token[]) recv-done(r), channel_id=1"""
    send = f"""s = (f32[4], u32[], token[]) send(x, t), channel_id=2, {pairs}
      sd = token[] send-done(s), channel_id=2"""
    for body in (f"{recv} {send}", recv, send):
        assert exchanged(sharded(f"t = token[] after-all() {body}")) == 16
    elsewhere = send.replace("{0,1},{1,0}", "{2,3}")
    assert exchanged(sharded(f"t = token[] after-all() {recv} {elsewhere}")) == 32


def branching(first, second):
    callees = "".join(
        f"{name} {{ p = f32[4] parameter(0) {body} }}" for name, body in zip("ab", (first, second))
    )
    body = """c = pred[] parameter(1)
      ROOT r = f32[4] conditional(c, x, x), true_computation=a, false_computation=b"""
    return sharded(body, callees=callees)


def test_one_branch_runs_and_the_others_are_still_listed():
    reduce = f"r = f32[4] all-reduce(p), replica_groups=[2,4]<=[8], {GLOBAL}"
    assert exchanged(branching(reduce, reduce)) == 16
    heavy = "w = f32[9999,4] broadcast(p), dimensions={1} ROOT n = f32[4] negate(p)"
    found = only(branching(reduce, heavy))
    assert (found.runs, found.bytes, found.bytes_each, found.is_exact) == (0, 0, 16, False)
