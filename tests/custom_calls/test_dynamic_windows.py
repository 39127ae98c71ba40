"""The calls are as TensorFlow writes them, for a row of up to 9 and a window of 4."""

import numpy as np
import pytest

import hlokit

X = np.float32([3, -1, 4, 1, -5, 9, 2, 6, 50])
KERNEL = np.float32([1, 10, 100, 1000])
pytestmark = [pytest.mark.parametrize("size", [5, 6, 9]), pytest.mark.parametrize("stride", [1, 3])]


def placed(size, stride, is_same=True):
    """The padding on each side, and the places in the row that each window covers."""
    count = -(-size // stride) if is_same else (size - 4) // stride + 1
    total = max((count - 1) * stride + 4 - size, 0) if is_same else 0
    return (
        total // 2,
        total - total // 2,
        np.arange(count)[:, None] * stride - total // 2 + range(4),
    )


def run(line, size, stride, is_same=True):
    """`y` is the start of the row, with as many elements as there are windows."""
    bound, count = (len(placed(each, stride, is_same)[2]) for each in (9, size))
    module = hlokit.parse(f"""
      larger {{ ROOT r = pred[] compare(f32[] parameter(0), f32[] parameter(1)), direction=GE }}
      sum {{ ROOT r = f32[] add(f32[] parameter(0), f32[] parameter(1)) }}
      ENTRY main {{
        row = f32[1,9,1] parameter(0)
        k = f32[4,1,1] parameter(1)
        x = f32[1,<=9,1] set-dimension-size(row, s32[] parameter(2)), dimensions={{1}}
        start = f32[1,{bound},1] slice(row), slice={{[0:1], [0:{bound}], [0:1]}}
        y = f32[1,<={bound},1] set-dimension-size(start, s32[] parameter(3)), dimensions={{1}}
        sizes = s32[3] constant({{1, {size}, 1}})
        zero = f32[] constant(0)
        ROOT c = {line.replace("BOUND", str(bound))}
      }}""")
    return hlokit.run(module, X.reshape(1, 9, 1), KERNEL.reshape(4, 1, 1), size, count).ravel()


def taken(size, places, fill=0.0):
    return np.where((places >= 0) & (places < size), X[places.clip(0, 8)], fill)


def added_at(size, places, terms):
    is_inside = (places >= 0) & (places < size)
    return np.bincount(places[is_inside], terms[is_inside], size)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_a_convolution_and_its_gradients(size, stride, padding):
    is_same = padding == "SAME"
    low, high, at_bound = placed(9, stride, is_same)
    places = placed(size, stride, is_same)[2]
    y, rest = X[: len(places)], 9 - 1 - (len(at_bound) - 1) * stride

    def convolve(shape, operands, name, window, labels):
        line = (
            f"{shape} custom-call({operands}), window={{{window}}}, dim_labels={labels}, "
            f'padding_type=PADDING_{padding}, custom_call_target="DynamicConvolution{name}"'
        )
        return run(line, size, stride, is_same)

    window = f"size=4 stride={stride} pad={low}_{high}"
    forward = convolve("f32[1,<=BOUND,1]", "x, k", "Forward", window, "b0f_0io->b0f")
    np.testing.assert_array_equal(forward, taken(size, places) @ KERNEL)
    window = f"size=4 lhs_dilate={stride} pad={3 - low}_{rest + low}"
    of_input = convolve("f32[1,<=9,1]", "sizes, y, k", "InputGrad", window, "b0f_0oi->b0f")
    np.testing.assert_array_equal(of_input, added_at(size, places, np.outer(y, KERNEL[::-1])))
    window = f"size=BOUND rhs_dilate={stride} pad={low}_{3 - rest - low}"
    of_kernel = convolve("f32[4,1,1]", "x, y", "KernelGrad", window, "f0b_i0o->0bf")
    np.testing.assert_array_equal(of_kernel, y @ taken(size, places))


def test_pooling_and_its_gradient(size, stride):
    low, high, _ = placed(9, stride)
    places = placed(size, stride)[2]
    window = f"window={{size=1x4x1 stride=1x{stride}x1 pad=0_0x{low}_{high}x0_0}}"
    line = (
        f"f32[1,<=BOUND,1] custom-call(x, zero), {window}, called_computations={{sum}}, "
        'custom_call_target="DynamicReduceWindowSamePadding"'
    )
    np.testing.assert_array_equal(run(line, size, stride), taken(size, places).sum(1))
    line = (
        f"f32[1,<=9,1] custom-call(x, y, zero), {window}, called_computations={{larger, sum}}, "
        'custom_call_target="DynamicSelectAndScatterSamePadding"'
    )
    best = places[range(len(places)), taken(size, places, -np.inf).argmax(1)]
    np.testing.assert_array_equal(run(line, size, stride), added_at(size, best, X[: len(best)]))
