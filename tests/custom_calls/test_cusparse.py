import struct

import numpy as np
import pytest

import hlokit
from hlokit.ir.strings import from_bytes, quote
from support.custom_calls import call

DENSE = np.float32([[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]])
# Each has room for one more value than it holds.
FORMS = {
    "coo": (np.float32([1, 2, 3, 0]), np.int32([1, 1, 3, 0]), np.int32([0, 2, 1, 0])),
    "csr": (np.float32([1, 2, 3, 0]), np.int32([0, 2, 1, 0]), np.int32([0, 0, 2, 2, 3])),
}
X = np.arange(8, dtype=np.float32).reshape(4, 2)


@pytest.mark.parametrize("form", FORMS)
def test_conversions(form):
    parts = FORMS[form]
    shape = f"(f32[4], s32[4], s32[{parts[2].size}], s8[3])"
    actual = call(f"cusparse_{form}_fromdense_ffi", shape, DENSE)
    assert [each.tolist() for each in actual[:3]] == [each.tolist() for each in parts]
    dense = call(f"hipsparse_{form}_todense_ffi_v2", "f32[4,3]", *parts)
    np.testing.assert_array_equal(dense, DENSE)


@pytest.mark.parametrize("form", FORMS)
def test_products(form):
    def product(name, shape, x, transpose):
        config = f"backend_config={{transpose = {transpose}}}"
        return call(f"cusparse_{form}_{name}_ffi_v2", shape, *FORMS[form], x, attributes=config)

    np.testing.assert_array_equal(product("matvec", "f32[4]", X[:3, 1], "false"), DENSE @ X[:3, 1])
    np.testing.assert_array_equal(product("matmat", "f32[3,2]", X, "true"), DENSE.T @ X)


def test_an_older_product_reads_its_descriptor():
    def product(rows):
        descriptor = quote(from_bytes(struct.pack("<12i", 0, 2, rows, 3, 4, 1, 0, 0, 4, 0, 3, 1)))
        operands = (np.float32([1, 2, 3, 99]), *FORMS["csr"][1:], X[:, 0])
        config = f"backend_config={descriptor}"
        return call("cusparse_csr_matvec", "(f32[3], s8[0])", *operands, attributes=config)[0]

    np.testing.assert_array_equal(product(4), DENSE.T @ X[:, 0])
    with pytest.raises(hlokit.RunError, match="does not describe a product with one matrix"):
        product(2)


def test_solving():
    values, starts, x = np.float32([2, 1, 4]), np.int32([0, 2, 3]), np.float32([4, 8])
    actual = call("cusolver_csrlsvqr_ffi", "f32[2]", values, np.int32([0, 1, 1]), starts, x)
    assert actual.tolist() == [1, 2]
    with pytest.raises(hlokit.RunError, match="failed"):
        call("cusolver_csrlsvqr_ffi", "f32[2]", values, np.int32([0, 1, 70]), starts, x)


@pytest.mark.parametrize("x", [np.float32([1, 10]), np.float32([[1, 2], [10, 20]])])
def test_the_product_on_a_cpu(x):
    matrix = np.float32([[1, 0], [0, 0], [2, 3]])
    held = np.float32([1, 2, 3, 7]), np.int32([0, 1, 1, 3]), np.int32([0, 0, 1, 2])  # one is spare
    shape = f"f32{list((matrix @ x).shape)}"
    np.testing.assert_array_equal(call("cpu_csr_sparse_dense_ffi", shape, *held, x), matrix @ x)


def test_xla_runs_the_product_on_a_cpu():
    jax = pytest.importorskip("jax")
    from jax.experimental.sparse import BCSR

    matrix = BCSR.fromdense(jax.numpy.float32([[1, 0], [2, 3]]))
    snapshot = hlokit.jax.capture(lambda m, x: m @ x, matrix, np.float32([1, 10]))
    assert hlokit.run(snapshot, backend="xla").tolist() == [1, 32]
