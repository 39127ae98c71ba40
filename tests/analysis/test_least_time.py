import pytest

import hlokit
from hlokit.analysis.chips import CHIPS, chip_named
from hlokit.backends.xla.chips import Destination
from hlokit.errors import UsageError
from hlokit.inspection import memory, stats
from hlokit.ir.recording import Events, Recording
from support.running import PLUS

H100, V5E = CHIPS["h100"], CHIPS["v5e"]
DOT = "dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
FLOPS = 2 * 16384**3


def optimized(body, callees="", header="is_scheduled=true"):
    return hlokit.parse(f"HloModule m, {header}\n{PLUS}{callees}\nENTRY e {{\n{body}\n}}")


def product(kind, options=""):
    return f"x = {kind}[16384,16384] parameter(0) ROOT y = {kind}[16384,16384] {DOT}{options}"


@pytest.mark.parametrize(
    ("chip", "kind", "options", "teraflops"),
    [
        ("h100", "bf16", "", 989.5),
        ("h100", "f8e4m3fn", "", 1979),
        ("h100", "f32", "", 495),
        ("h100", "f32", ", operand_precision={highest,highest}", 67),
        ("h100", "f32", ", algorithm=dot_bf16_bf16_f32_x3", 989.5 / 3),
        ("a100", "f8e4m3fn", "", 312),
        ("v5e", "f32", "", 197),
        ("v5e", "f32", ", operand_precision={highest,highest}", 197 / 6),
        ("v5e", "s8", "", 394),
    ],
)
def test_a_product_goes_at_the_rate_of_its_type(chip, kind, options, teraflops):
    found = stats(optimized(product(kind, options)), chip=chip)
    assert (found.least_seconds, found.bound) == (
        pytest.approx(FLOPS / teraflops / 1e12),
        "compute",
    )
    assert [*found.least.flops_by_type.values()] == [FLOPS]


def test_what_a_cache_can_hold_need_not_move():
    body = "x = f32[{0}] parameter(0) ROOT y = f32[{0}] negate(x)"
    assert stats(optimized(body.format(1 << 20)), chip="h100").least_seconds == 0
    data = stats(optimized(body.format(1 << 28)), chip="h100").to_json()
    assert data["least_seconds"] == pytest.approx(((2 << 30) - H100.cache) / H100.bandwidth)
    assert data["bound"] == "memory"


def test_a_tpu_moves_only_what_is_in_main_memory_and_only_the_slice_that_it_reads():
    stack, part = "f32[64,8,128]{2,1,0:T(8,128)}", "f32[1,8,128]{2,1,0:T(8,128)"
    callees = f"""
    inner {{ a = {stack} parameter(0) ROOT b = {part}}} slice(a), slice={{[0:1],[0:8],[0:128]}} }}
    outer {{
      c = {stack} parameter(0)
      d = {part}}} fusion(c), kind=kLoop, calls=inner
      ROOT f = {part}S(1)}} negate(d)
    }}"""
    body = f"x = {stack} parameter(0) ROOT y = {part}S(1)}} fusion(x), kind=kLoop, calls=outer"
    found = stats(optimized(body, callees), chip="v5e")
    assert found.least_seconds == pytest.approx(4096 / V5E.bandwidth)


def test_a_collective_may_run_beside_the_rest_and_a_device_keeps_its_own_part():
    gather = "ROOT g = f32[4294967296] all-gather(w), dimensions={0}, replica_groups={{0,1,2,3}}"
    body = f"w = f32[1073741824] parameter(1) {product('bf16').replace('ROOT', '')} {gather}"
    found = stats(optimized(body), chip="h100")
    assert found.bound == "communication"
    assert found.least_seconds == pytest.approx((12 << 30) / H100.link)


def test_a_conditional_takes_its_quickest_branch():
    square = "bf16[16384,16384]"
    callees = f"slow {{ {product('bf16')} }} quick {{ ROOT q = {square} parameter(0) }}"
    body = f"""a = {square} parameter(0) p = pred[] parameter(1)
    ROOT c = {square} conditional(p, a, a), true_computation=slow, false_computation=quick"""
    assert stats(optimized(body, callees), chip="h100").least_seconds == 0


def test_before_optimization_devices_share_the_work_and_only_arguments_move():
    shared = product("bf16").replace("(0)", "(0), sharding={devices=[4,1]<=[4]}")
    found = stats(optimized(shared, header="num_partitions=4"), chip="h100")
    assert found.least_seconds == pytest.approx(FLOPS / 4 / 989.5e12)
    chain = "x = s8[1073741824] parameter(0) y = s8[1073741824] abs(x) z = s8[1073741824] abs(y)"
    found = stats(optimized(chain, header="num_partitions=1"), chip="h100")
    assert found.least_seconds == pytest.approx(((1 << 30) - H100.cache) / H100.bandwidth)


def test_the_time_by_line_and_scope():
    where = ', metadata={op_name="jit(f)/mlp/dot" source_file="m.py" source_line=7}'
    data = stats(optimized(product("bf16", where)), chip="h100").to_json()
    figures = {"least_seconds": data["least_seconds"], "bound": "compute"}
    assert data["least_by_line"] == [{"source": "m.py:7", **figures}]
    assert data["least_by_scope"] == [{"scope": "mlp", **figures}]


def test_beside_a_profile_which_names_its_chip():
    module = optimized(product("bf16").replace("ROOT", "") + f" z = bf16[16384,16384] {DOT}")
    events = Events("y", "", 1, 0.01), Events("z", "", 1, 0.03)
    recording = Recording(events, 1, 0.04, 0, "NVIDIA H100 80GB HBM3")
    module.source = module.source._replace(recording=recording)
    slow, quick = stats(module).to_json()["furthest"]
    assert (slow["instruction"], slow["seconds"], quick["instruction"]) == ("z", 0.03, "y")
    assert slow["least_seconds"] == pytest.approx(FLOPS / 989.5e12)


def test_a_dump_names_its_chip(tmp_path):
    dump = tmp_path / "module_0001.jit_f.sm_8.0_gpu_after_optimizations.txt"
    dump.write_text(str(optimized(product("bf16"))))
    for number, title in ((0, "H200"), (1, "A100-SXM4-40GB")):
        config = tmp_path / f"module_000{number}.jit_f.gpu_target_config.pbtxt"
        config.write_text(f'device_description_str: "NVIDIA {title}"')
    assert stats(dump).least.chip == "a100-40gb"
    assert stats(dump, chip="b200").least.chip == "b200"


@pytest.mark.parametrize(
    ("given", "name"),
    [("H100", "h100"), ("tpu-v5e", "v5e"), ("TPU v5 lite", "v5e"), ("TPU v5", "v5p")],
)
def test_names(given, name):
    assert chip_named(given).name == name


@pytest.mark.parametrize("given", ["h1000", "NVIDIA H100 PCIe", "NVIDIA GB200", ""])
def test_another_board_is_not_taken_for_a_known_one(given):
    with pytest.raises(UsageError, match="there is no chip"):
        chip_named(given)


@pytest.mark.parametrize(
    ("gib", "header", "chip", "fits"),
    [
        (4, "is_scheduled=true", "v5e", True),
        (20, "is_scheduled=true", "v5e", False),
        (8, "is_scheduled=true", "h100", None),
        (8, "num_partitions=1", "v5e", None),
        (20, "num_partitions=1", "v5e", False),
    ],
)
def test_whether_it_fits(gib, header, chip, fits):
    module = optimized(f"ROOT x = s8[{gib << 30}]{{0:T(1024)}} parameter(0)", header=header)
    assert memory(module, chip=chip).fits is fits


@pytest.mark.parametrize(
    ("chip", "devices", "topology"),
    [
        ("v5e", 1, "v5e:2x2"),
        ("v6e", 32, "v6e:4x8"),
        ("v4", 16, "v4:2x2x4"),
        ("tpu7x", 8, "tpu7x:2x2x1"),
    ],
)
def test_a_tpu_by_name_gets_a_slice_that_is_large_enough(chip, devices, topology):
    assert Destination.named(chip, devices).description == topology


def test_a_gpus_description_names_it_again(tmp_path):
    (tmp_path / "config").write_text(Destination.named("h200").description)
    assert Destination.named(str(tmp_path / "config")).chip is CHIPS["h200"]
