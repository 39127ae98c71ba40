import itertools
import json

import ml_dtypes
import numpy as np
import pytest

import hlokit
from hlokit.ir.value import shape_of
from support.custom_calls import call
from support.tiers import in_tier

RNG = np.random.default_rng(0)
F8 = ml_dtypes.float8_e4m3fn


def integers(*sizes, dtype=np.float32):
    return RNG.integers(-3, 4, sizes).astype(dtype)


def by_loops(x, w, dy=None, stride=(1, 1), pad=(0, 0), dilation=(1, 1), groups=1, flip=False):
    """The output and both gradients, one product at a time. All arrays are NCHW or OIHW."""
    x, w = x.astype(np.float32), w.astype(np.float32)
    spans = zip(x.shape[2:], w.shape[2:], stride, pad, dilation)
    sizes = [(n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, s, p, d in spans]
    y, dx, dw = np.zeros((len(x), len(w), *sizes), np.float32), 0 * x, 0 * w
    for (o, i, *tap), out in itertools.product(np.ndindex(w.shape), np.ndindex(*sizes)):
        at = [a * s + t * d - p for a, s, t, d, p in zip(out, stride, tap, dilation, pad)]
        if all(0 <= a < n for a, n in zip(at, x.shape[2:])):
            source = (slice(None), o // (len(w) // groups) * w.shape[1] + i, *at)
            weight = (o, i, *(-1 - t if flip else t for t in tap))
            y[:, o, *out] += x[source] * w[weight]
            if dy is not None:
                dx[source] += dy[:, o, *out] * w[weight]
                dw[weight] += dy[:, o, *out] @ x[source]
    return y, dx, dw


def conv(name, like, *operands, window="size=3x2", labels="bf01_oi01->bf01", more="", **config):
    config = json.dumps({"cudnn_conv_backend_config": config})
    attributes = f"window={{{window}}}, dim_labels={labels}, {more}backend_config={config}"
    shape = like if isinstance(like, str) else shape_of(like)
    return call(f"__cudnn$conv{name}", f"({shape}, u8[8])", *operands, attributes=attributes)[:-1]


X, W, BIAS = integers(2, 4, 6, 5), integers(6, 4, 3, 2), integers(6)
Y = by_loops(X, W)[0]
BIASED = Y + BIAS[:, None, None]


@pytest.mark.parametrize(
    ("window", "geometry"),
    [
        ("", {}),
        ("stride=2x3 pad=1_1x2_2", {"stride": (2, 3), "pad": (1, 2)}),
        ("stride=2x1 rhs_dilate=2x3", {"stride": (2, 1), "dilation": (2, 3)}),
        ("stride=2x2 rhs_reversal=1x1", {"stride": (2, 2), "flip": True}),
        ("pad=1_1x0_0", {"pad": (1, 0), "groups": 2}),
    ],
)
@pytest.mark.parametrize("labels", ["bf01_oi01->bf01", "b01f_01io->f10b"])
def test_a_convolution_and_its_gradients(window, geometry, labels):
    groups = geometry.get("groups", 1)
    w = W[:, : 4 // groups]
    dy = integers(*by_loops(X, w, **geometry)[0].shape)
    y, dx, dw = by_loops(X, w, dy, **geometry)
    of_x, of_w, of_y = labels.replace("->", "_").split("_")
    x, dx = (np.einsum(f"bfhw->{of_x}".replace("0", "h").replace("1", "w"), a) for a in (X, dx))
    w, dw = (np.einsum(f"oihw->{of_w}".replace("0", "h").replace("1", "w"), a) for a in (w, dw))
    y, dy = (np.einsum(f"bfhw->{of_y}".replace("0", "h").replace("1", "w"), a) for a in (y, dy))
    options = {"window": f"size=3x2 {window}", "labels": labels}
    options["more"] = f"feature_group_count={groups}, "
    np.testing.assert_array_equal(conv("Forward", y, x, w, **options), [y])
    np.testing.assert_array_equal(conv("BackwardInput", dx, dy, w, **options), [dx])
    np.testing.assert_array_equal(conv("BackwardFilter", dw, x, dy, **options), [dw])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("kNone", BIASED),
        ("2", np.maximum(BIASED, 0)),
        ("kRelu6", np.clip(BIASED, 0, 6)),
        ("kElu", np.where(BIASED > 0, BIASED, np.expm1(np.minimum(BIASED, 0)))),
        ("kLeakyRelu", np.where(BIASED > 0, BIASED, BIASED / 4)),
    ],
)
def test_activations(mode, expected):
    actual = conv("BiasActivationForward", Y, X, W, BIAS, activationMode=mode, leakyrelu_alpha=0.25)
    np.testing.assert_allclose(actual, [expected], rtol=1e-6)


def test_scales_and_a_side_input():
    side = integers(*Y.shape)
    scales = {"conv_result_scale": 0.5, "side_input_scale": 3}
    actual = conv("BiasActivationForward", Y, X, W, BIAS, side, **scales)
    np.testing.assert_array_equal(actual, [BIASED - Y / 2 + 3 * side])


@pytest.mark.parametrize(("labels", "at"), [("bf01?_oi01?->bf01?", 4), ("b?f01_o?i01->b?f01", 1)])
def test_bytes_round_and_saturate_also_in_vectors(labels, at):
    expected = np.clip(np.rint(Y * 5.25 + BIAS[:, None, None]), -128, 127).astype(np.int8)
    x, w, y = (in_vectors(each, 2, at) for each in (X, W, expected))
    assert {-128, 127} <= set(y.flat)
    options = {"labels": labels, "conv_result_scale": 5.25}
    np.testing.assert_array_equal(conv("BiasActivationForward", y, x, w, BIAS, **options), [y])


def in_vectors(x, size, at=4):
    return np.moveaxis(x.reshape(len(x), -1, size, *x.shape[2:]), 2, at).astype(np.int8)


def test_a_reordered_kernel_and_bias_give_the_same_answer():
    x, w = (in_vectors(integers(count, 64, 3, 2), 32) for count in (1, 32))
    bias, y = np.arange(32, dtype=np.float32), "s8[1,1,1,1,32]"
    shape = f"({shape_of(w)}, f32[32])"
    shuffled = call("__cudnn$convReorderFilterAndBias", shape, w, bias)
    assert shuffled[1][:8].tolist() == [0, 1, 2, 3, 8, 9, 10, 11]
    np.testing.assert_array_equal(shuffled[0].flat[:8], [*w[0, 0, 0, 0, :4], *w[2, 0, 0, 0, :4]])
    options = {"labels": "bf01?_oi01?->bf01?", "conv_result_scale": 0.25}
    np.testing.assert_array_equal(
        conv("BiasActivationForward", y, x, *shuffled, reordered_int8_nchw_vect=True, **options),
        conv("BiasActivationForward", y, x, w, bias, **options),
    )


def test_a_graph_takes_operands_in_order_and_gives_its_maximum():
    graph = (
        "7:[f32]conv();2:[f32]invscale(7);3:[f32]add(2);4:[f32]relu(3);5:[f32]max(4,7);"
        "6:[f8e4m3fn]scale(5);9:[f32]amax(4);"
    )
    side, shape = integers(*Y.shape), f"{shape_of(Y.astype(F8))}, f32[]"
    operands = (X.astype(F8), W.astype(F8), np.float32(2), side, np.float32(32))
    y, most = conv("ForwardGraph", shape, *operands, serialized_graph=graph)
    rectified = np.maximum(Y / 2 + side, 0)
    np.testing.assert_array_equal(y, np.minimum(32 * np.maximum(rectified, Y), 448).astype(F8))
    assert most == rectified.max()


@pytest.mark.parametrize(
    ("name", "operands", "config", "message"),
    [
        ("Forward", (X, W, BIAS), {}, "takes two arrays"),
        ("Forward", (X, W), {"reordered_int8_nchw_vect": True}, "in groups of 32"),
        ("BackwardInput", (Y, W), {}, "its window does not take"),
        ("BiasActivationForward", (X, W, BIAS), {"side_input_scale": 1}, "no side input"),
        ("BiasActivationForward", (X, W, BIAS), {"activation_mode": "kReluX"}, "cannot be run"),
        ("BiasActivationForward", (X, W, BIAS), {"activation_mode": 40}, "no activation_mode"),
        ("ForwardGraph", (X, W), {"serialized_graph": "1:[f32]conv();2:[f32]cos(1);"}, "'cos'"),
        ("ForwardGraph", (X, W), {"serialized_graph": "1:[f32]conv();2:[f32]add(1);"}, "more op"),
        ("ForwardGraph", (X, W), {"serialized_graph": "1:[f32]relu(5);"}, "relu"),
        ("ForwardGraph", (X, W, Y), {"serialized_graph": "1:[f32]conv();"}, "unused"),
    ],
)
def test_what_is_refused(name, operands, config, message):
    with pytest.raises(hlokit.RunError, match=message):
        conv(name, Y, *operands, **config)


GRADIENTS = """ENTRY main {
  dy = f32[1,1,3] constant({{{1, 2, 3}}})
  w = f32[1,1,2] constant({{{10, 1}}})
  marked = f32[1,1,4] convolution(dy, w), window={size=2 pad=1_1}, dim_labels=bf0_io0->bf0,
    convolution_kind=dgrad
  called = (f32[1,1,4], u8[0]) custom-call(dy, w), window={size=2}, dim_labels=bf0_oi0->bf0,
    custom_call_target="__cudnn$convBackwardInput"
  dx = f32[1,1,4] get-tuple-element(called), index=0
  ROOT both = (f32[1,1,4], f32[1,1,4]) tuple(marked, dx)
}"""


def test_both_spellings_of_a_gradient_have_the_same_flops():
    assert hlokit.inspection.stats(hlokit.parse(GRADIENTS)).flops == 2 * (2 * 3 * 2)


@pytest.mark.parametrize("tier", ["numpy", "native"])
def test_the_kind_dgrad_implies_a_reversed_kernel(tier):
    np.testing.assert_array_equal(in_tier(tier, GRADIENTS), [[[[10, 21, 32, 3]]]] * 2)


def test_a_fusion_that_the_program_asks_for_is_its_computation():
    twice = "twice { x = f32[6] parameter(0)\n ROOT y = f32[6] add(x, x) }"
    options = {"attributes": "called_computations={twice}", "computations": twice}
    np.testing.assert_array_equal(call("__cudnn$fusion", "f32[6]", BIAS, **options), 2 * BIAS)
