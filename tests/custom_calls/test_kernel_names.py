import zlib

import numpy as np
import pytest

import hlokit
from hlokit.custom_calls.kernel_names import kernel_name
from support.custom_calls import call

X = np.ones((8, 128), np.float32)


def add_one(x, out):
    from jax.experimental.pallas import tpu

    out[...] = x[...] + tpu.prng_random_bits(x.shape)


def double(x, out):
    add_one(x, out)


@pytest.fixture(scope="module")
def two_kernels():
    jax, pallas = pytest.importorskip("jax"), pytest.importorskip("jax.experimental.pallas")

    def model(x):
        with jax.named_scope("layer"):
            x = pallas.pallas_call(add_one, out_shape=x)(x)
        return pallas.pallas_call(double, out_shape=x, grid=(1,), name="twice")(x)

    lowered = jax.jit(model).trace(X).lower(lowering_platforms=("tpu",))
    return hlokit.parse(lowered.as_text("hlo", debug_info=True))


def test_the_error_names_each_kernel_and_its_python_line(two_kernels):
    line = r"from \S*test_kernel_names.py:\d+ in \S*model"
    named = rf"\(kernel 'add_one', {line}\), 'tpu_custom_call' \(kernel 'twice', {line}\)"
    with pytest.raises(hlokit.RunError, match=f"{named}: supply a function for 'add_one'"):
        hlokit.run(two_kernels, X)


def test_a_function_serves_one_kernel_and_wins_over_the_target_s(two_kernels):
    def run(backend="builtin", **functions):
        options = hlokit.RunOptions(custom_calls=functions)
        return hlokit.run(two_kernels, X, options=options, backend=backend)

    assert (run(add_one=lambda x: x + 1, twice=lambda x: x * 2) == 4).all()
    assert (run(add_one=lambda x: x + 1, tpu_custom_call=np.negative) == -2).all()
    with pytest.raises(
        hlokit.RunError, match=r"run 'tpu_custom_call' \(kernel 'twice'.*random bits"
    ):
        run(add_one=np.negative)
    pytest.importorskip("jaxlib")
    assert (run("xla", add_one=lambda x: x + 1, twice=lambda x: x * 2) == 4).all()


def name_of(target, config, metadata=""):
    text = f'ENTRY e {{ c = () custom-call(), custom_call_target="{target}"{metadata} }}'
    instruction = hlokit.parse(text).entry.root
    instruction["backend_config"] = config
    return kernel_name(instruction)


def test_triton_s_kernels_are_named():
    assert name_of("__gpu$xla.gpu.triton", '{grid_x = 1 : i32, name = "softmax"}') == "softmax"
    opaque = zlib.compress(b"\x1a\x00\x22\x07softmax").decode(errors="surrogateescape")
    assert name_of("triton_kernel_call", opaque) == "softmax"
    number = zlib.compress(b"\x20\xff\xff\xff\xff\xff\x7f").decode(errors="surrogateescape")
    assert name_of("triton_kernel_call", number) is None


@pytest.mark.parametrize("target", ["tpu_custom_call", "mosaic_gpu_v2", "triton_kernel_call"])
@pytest.mark.parametrize("config", ["", "?", '{"custom_call_config": {"body": "TUzvUgEA/w=="}}'])
def test_an_unreadable_kernel_leaves_the_name_to_the_metadata(target, config):
    assert name_of(target, config) is None
    for op_name in ("jit(f)/flash/pallas_call", "jit(f)/pallas_call[name=flash debug=False]"):
        assert name_of(target, config, f', metadata={{op_name="{op_name}"}}') == "flash"


def test_a_target_of_its_own_gets_its_python_line_as_plain_text():
    metadata = r'metadata={source_file="a\033[2J.py" source_line=7}'
    with pytest.raises(hlokit.RunError, match=r"'te_norm_ffi' \(from a\\x1b\[2J.py:7\): supply"):
        call("te_norm_ffi", "f32[8,128]", X, attributes=metadata)
