import ml_dtypes
import numpy as np
import pytest

from support.pallas import IN_SMEM, counting, jax, jnp, like, on_values, pl, pltpu, replayed

X = np.random.default_rng(0).normal(size=(16, 128)).astype(np.float32)
N = np.random.default_rng(1).integers(-(2**31), 2**31, (16, 128)).astype(np.int32)
U, BF16 = N.view(np.uint32), ml_dtypes.bfloat16
WITH_NANS = np.where(N % 5 == 0, np.nan, X).astype(np.float32)

FUNCTIONS = {
    "floats": (lambda x: jnp.tanh(x) * jnp.exp2(x) / jnp.sqrt(x * x + 1) - jnp.log1p(abs(x)), X),
    "rounding": (lambda x: jnp.round(x * 2) + jnp.floor(x) * jnp.ceil(x) + jax.nn.sigmoid(x), X),
    "comparing NaNs": (lambda x: (x != x[:1]) * 1 + (x < 0) * 2 + jnp.isfinite(x) * 4, WITH_NANS),
    "signed": (lambda n: (n >> 7) // 1000 + n % 77 + jax.lax.clz(n) + (n < 5), N),
    "unsigned": (lambda u: (u >> 3) + jnp.maximum(u, 9) + (u > 2**30) + jax.lax.rem(u, u[:1]), U),
    "narrowing": (lambda n: n.astype(jnp.uint8).astype(jnp.int32) + n.astype(jnp.int8), N),
    "reductions": (lambda x: x.max(0, keepdims=True) + x.sum(1, keepdims=True) + x.min(), X),
    "argmax": (lambda x: jnp.argmax(x, 1, keepdims=True) - jnp.argmin(x, 0, keepdims=True), X),
    "moving": (lambda x: jnp.concatenate([x[8:], x[:8]]).T.reshape(2, 64, 16)[1:], X),
    "gather": (lambda n: jnp.take_along_axis(n, n & 127, axis=1), N),
    "iota": (lambda n: n + jax.lax.broadcasted_iota(jnp.int32, n.shape, 1), N),
    "transposed product": (lambda x: x.T @ x, X),
    "batched product": (lambda x: jnp.einsum("bik,bjk->bij", x, x), X.reshape(2, 8, 128)),
    "loop": (lambda x: jax.lax.fori_loop(0, 5, lambda i, y: y / 2 + i, x), X),
    "while": (lambda x: jax.lax.while_loop(lambda y: y.max() < 99, lambda y: y * 2, x), X),
    "branch": (lambda x: jax.lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x), X),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_kernel_computes_what_jax_does(name):
    function, x = FUNCTIONS[name]
    tolerance = 2e-5 if x is X or x.base is X else 0
    result = on_values(function, x, rtol=tolerance)
    np.testing.assert_allclose(result, jax.jit(function)(x), tolerance, tolerance)


def test_a_roll_may_grow_from_row_to_row():
    assert (on_values(lambda x: pltpu.roll(x, 3, 1), X) == np.roll(X, 3, 1)).all()
    result = on_values(lambda x: pltpu.roll(x, 3, 1, stride=2, stride_axis=0), X)
    assert (result == [np.roll(row, 3 + 2 * at) for at, row in enumerate(X)]).all()


def packed(rows):
    """Pairs of 16-bit rows as words, the first in the low half."""
    bits = rows.view(np.uint16).astype(np.uint32)
    return bits[0::2] | bits[1::2] << 16


def test_narrow_values_are_packed_by_rows():
    x = X.astype(BF16)
    assert (on_values(lambda x: pltpu.bitcast(x, jnp.uint32), x) == packed(x)).all()
    assert (on_values(lambda u: pltpu.bitcast(u, jnp.bfloat16), packed(x)) == x).all()


def test_elements_are_packed_and_unpacked():
    def there_and_back(x):
        words = pltpu.pack_elementwise([x, -x], packed_dtype=jnp.bfloat16)
        settings = {"packed_dtype": jnp.bfloat16, "unpacked_dtype": jnp.float32}
        return pltpu.unpack_elementwise(words, index=1, **settings)

    assert (on_values(there_and_back, X) == (-X).astype(BF16)).all()


def test_random_rounding_picks_a_neighbour_without_bias():
    x = np.full(U.shape, 1 + 2.0**-9, np.float32)
    rounded = on_values(lambda x, u: pltpu.stochastic_round(x, u, target_dtype=jnp.bfloat16), x, U)
    assert set(rounded.astype(float).flat) == {1, 1 + 2.0**-7}
    assert (rounded > 1).mean() == pytest.approx(0.25, abs=0.04)


def test_strided_and_masked_accesses():
    def kernel(x, out):
        out[...] = jnp.zeros(out.shape)
        out[pl.ds(1, 8, stride=2), :] = x[pl.ds(0, 8, stride=2), :]
        pltpu.store(out.at[:, :], x[...], mask=x[...] > 2)

    expected = np.zeros_like(X)
    expected[1::2] = X[0::2]
    assert (replayed(pl.pallas_call(kernel, like(X)), X) == np.where(X > 2, X, expected)).all()


@pytest.mark.parametrize("row", [0, 3, 8])
def test_a_ref_is_sliced_reshaped_and_bitcast(row):
    def kernel(at, x, words, halves):
        words[...] = x.at[1].reshape(32, 128).bitcast(jnp.uint32)[pl.ds(at[0], 8), :]
        halves[...] = jnp.zeros(halves.shape, halves.dtype)
        halves.bitcast(jnp.bfloat16)[pl.ds(at[0], 5), :] = x[0, 0, :5, :]

    x = counting(2, 2, 16, 128, dtype=BF16)
    shapes = [jax.ShapeDtypeStruct((8, 128), jnp.uint32)] * 2
    call = pl.pallas_call(kernel, shapes, in_specs=[IN_SMEM, pl.BlockSpec()])
    words, halves = replayed(call, np.int32([row]), x)
    assert (words == packed(x[1].reshape(32, 128))[row : row + 8]).all()
    expected = np.zeros((16, 128), BF16)
    expected[row : row + 5] = x[0, 0, :5]
    assert (halves == packed(expected)).all()


def convolved(x):
    weights = x[:9].reshape(3, 3, 8, 16)
    labels = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x.reshape(1, 16, 16, 8), weights, (2, 1), "SAME", None, (1, 2), labels
    )


NEWER = {
    "log2": (lambda x: jnp.log2(abs(x)), X),
    "fewer bits": (lambda x: jax.lax.reduce_precision(x, 5, 3), X),
    "high product": (lambda n: jax.lax.mulhi(n, n + 99), N),
    "unsigned high product": (lambda u: jax.lax.mulhi(u, u + 99), U),
    "convolution": (convolved, X),
}


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="Pallas could not lower these")
@pytest.mark.parametrize("name", NEWER)
def test_what_newer_versions_of_jax_write(name):
    function, x = NEWER[name]
    tolerance = 2e-5 if x is X else 0
    result = on_values(function, x, rtol=tolerance)
    np.testing.assert_allclose(result, jax.jit(function)(x), tolerance, tolerance)


@pytest.mark.skipif(not hasattr(pltpu, "ACC"), reason="it had no refs to accumulators")
def test_a_matrix_unit_is_driven_by_hand():
    def kernel(x, y, out):
        def steps(first, second):
            pltpu.matmul_push_rhs(y[...], staging_register=1, mxu_index=0, transpose=True)
            pltpu.matmul_acc_lhs(first, x[...], load_staged_rhs=1)
            pltpu.matmul_acc_lhs(second, -x[...])
            pltpu.matmul_acc_lhs(first, x[...] * 2)
            out[...] = pltpu.matmul_pop(first) + pltpu.matmul_pop(second) + pltpu.matmul_pop(first)

        pl.run_scoped(steps, *[pltpu.ACC(0)((16, 256), jnp.float32)] * 2)

    x, y = counting(16, 256) % 7, counting(256, 256) % 5
    chip = jax.sharding.AbstractDevice("TPU7x", 1, "tpu")
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=chip)):
        assert (replayed(pl.pallas_call(kernel, like(x)), x, y) == 2 * x @ y.T).all()
