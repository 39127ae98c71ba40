import json
import random

import pytest

import hlokit
from hlokit.inspection import stats
from hlokit.ir.attributes import ConvolutionDimensions, WindowDimension


def random_dot(chance, b):
    batch, shared = ([chance.randint(1, 5) for _ in range(chance.randint(0, 2))] for _ in range(2))
    operands, attributes = [], {}
    for side in ("lhs", "rhs"):
        sizes = [*batch, *shared, *(chance.randint(1, 5) for _ in range(chance.randint(0, 2)))]
        places = chance.sample(range(len(sizes)), len(sizes))
        operands.append(parameter(b, sizes, places))
        attributes[f"{side}_batch_dims"] = places[: len(batch)]
        attributes[f"{side}_contracting_dims"] = places[len(batch) : len(batch) + len(shared)]
    return b.op("dot", *operands, **attributes)


def random_convolution(chance, b):
    pick, rank = chance.randint, chance.randint(0, 2)
    window = [
        WindowDimension(pick(1, 4), pick(1, 4), pick(-2, 5), pick(-2, 5), pick(1, 4), pick(1, 3))
        for _ in range(rank)
    ]
    feature_groups, batch_groups = chance.choice([(1, 1), (2, 1), (3, 1), (1, 2)])
    features, outputs = pick(1, 3), pick(1, 3) * feature_groups * batch_groups
    image = [pick(1, 2) * batch_groups, features * feature_groups, *(pick(5, 9) for _ in window)]
    kernel = [features, outputs, *(each.size for each in window)]
    orders = [chance.sample(range(rank + 2), rank + 2) for _ in range(3)]
    labels = ConvolutionDimensions(*(part for o in orders for part in (o[0], o[1], tuple(o[2:]))))
    return b.op(
        "convolution",
        parameter(b, image, orders[0]),
        parameter(b, kernel, orders[1]),
        window=window,
        dim_labels=labels,
        feature_group_count=feature_groups,
        batch_group_count=batch_groups,
    )


def parameter(b, sizes, places):
    return b.parameter(f"f32[{','.join(str(size) for _, size in sorted(zip(places, sizes)))}]")


@pytest.mark.parametrize("make", [random_dot, random_convolution])
def test_flops_equal_xlas(make):
    jax = pytest.importorskip("jax")
    from jaxlib import _hlo, _jax

    client = jax.devices("cpu")[0].client
    for seed in range(300):
        b = hlokit.Builder("main")
        module = b.build_module(make(random.Random(seed), b))
        theirs = _jax.hlo_module_cost_analysis(client, _hlo.hlo_module_from_text(str(module)))
        assert stats(module).flops == theirs.get("flops", 0), str(module)


def entry(body, callees=""):
    return stats(hlokit.parse(f"{callees} ENTRY e {{ {body} }}"))


def test_padding_is_free():
    found = entry("""x = f32[1,5,1] parameter(0)  k = f32[3,1,1] parameter(1)
      ROOT c = f32[1,5,1] convolution(x, k), window={size=3 pad=1_1}, dim_labels=b0f_0io->b0f""")
    assert found.flops == 2 * (5 * 3 - 2)


def test_a_fusion_moves_only_the_parts_that_it_touches():
    fused = """f { big = f32[1000] parameter(0)  out = f32[1000] parameter(1)
      i = s32[] parameter(2)
      part = f32[10] dynamic-slice(big, i), dynamic_slice_sizes={10}
      ROOT put = f32[1000] dynamic-update-slice(out, part, i) }"""
    body = """a = f32[1000] parameter(0)  b = f32[1000] parameter(1)  n = s32[] parameter(2)
      ROOT r = f32[1000] fusion(a, b, n), kind=kLoop, calls=f"""
    assert entry(body, fused).bytes_moved == 40 + 4 + 40


def test_packed_elements():
    assert entry("p = s4[10]{0:E(4)} parameter(0) ROOT c = s8[10] convert(p)").bytes_moved == 15


def test_a_cublas_product():
    sides = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["0"]}
    numbers = {"dot_dimension_numbers": sides, "alpha_real": 1}
    config = json.dumps({"gemm_backend_config": numbers})
    found = entry(f"""a = f32[2,3] parameter(0)  b = f32[3,5] parameter(1)
      ROOT c = (f32[2,5], s8[64]) custom-call(a, b), custom_call_target="__cublas$gemm",
        backend_config={config}""")
    assert (found.flops, found.uncounted) == (2 * 2 * 3 * 5, {})


@pytest.mark.parametrize("opcode", ["exp2", "log2", "exponential"])
def test_transcendentals_are_counted_apart(opcode):
    text = f"HloModule m ENTRY e {{ x = f32[7] parameter(0)  ROOT y = f32[7] {opcode}(x) }}"
    found = stats(hlokit.parse(text))
    assert (found.flops, found.transcendentals) == (0, 7)
