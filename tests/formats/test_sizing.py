import numpy as np
import pytest

import hlokit

jax = pytest.importorskip("jax")


def model(rows, bias):
    steps = jax.numpy.arange(rows.shape[0], dtype=rows.dtype)[:, None]
    running = jax.numpy.cumsum(rows + bias + steps, axis=0)[1:]
    return {"flat": running.reshape(-1), "best": jax.lax.top_k(rows.T, rows.shape[0] // 2)[0]}


def arguments(count):
    return np.arange(6.0 * count, dtype="f").reshape(-1, 3) % 5, np.float32([10, 20, 30])


@pytest.fixture(scope="module")
def exported():
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2 * b, 3"), np.float32)
    return jax.export.export(jax.jit(model))(rows, arguments(1)[1])


@pytest.fixture(scope="module")
def module(exported):
    return hlokit.parse(exported.mlir_module())


def assert_right(result, count):
    for actual, expected in zip(result, jax.tree.leaves(model(*arguments(count))), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_the_arguments_of_each_call_fix_the_dimensions(module):
    assert str(module.entry.parameters[0].shape.with_layout(None)) == "f32[?,3]"
    assert_right(hlokit.run(module, *arguments(2)), 2)
    compiled = hlokit.compile(module)
    for count in (1, 3, 1):
        assert_right(compiled(*arguments(count)), count)


def test_an_exported_function_gives_an_ordinary_module(exported):
    sized = hlokit.with_sizes(exported, *arguments(2))
    assert "custom-call" not in {each.opcode for each in sized.instructions()}
    assert_right(hlokit.run(sized, *arguments(2)), 2)


def test_a_function_that_calls_an_exported_one_is_captured(exported):
    assert_right(hlokit.run(hlokit.jax.capture(exported.call, *arguments(2))), 2)


@pytest.mark.parametrize("name", ["m.hlo", "m.pb", "m.mlir", "m.mlirbc"])
def test_it_stays_symbolic_when_saved(module, tmp_path, name):
    hlokit.save(module, tmp_path / name)
    assert_right(hlokit.run(hlokit.load(tmp_path / name), *arguments(2)), 2)


def test_files_of_inputs_fix_the_dimensions(module, tmp_path):
    rows, bias = arguments(2)
    np.savez(inputs := tmp_path / "in.npz", bias=bias, rows=rows)
    report = hlokit.replay_snapshot(module, inputs=inputs)
    assert_right(report.run.results[0], 2)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((3, 3), "cannot take arguments of these sizes"), ((2, 4), r"must be f32\[\?,3\]")],
)
def test_sizes_that_break_its_constraints_are_refused(module, shape, message):
    with pytest.raises(hlokit.RunError, match=message):
        hlokit.run(module, np.ones(shape, "f"), arguments(1)[1])


@pytest.mark.parametrize("use", ["stats", "memory"])
def test_nothing_is_counted_without_sizes(module, use):
    with pytest.raises(hlokit.HloError, match="symbolic dimensions"):
        getattr(hlokit.inspection, use)(module)


def test_a_serialized_export_is_read(tmp_path):
    pytest.importorskip("flatbuffers")
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: x * x.shape[0]))(x)
    (path := tmp_path / "f.bin").write_bytes(exported.serialize(vjp_order=1))
    assert hlokit.run(hlokit.load(path), [1, 2]).tolist() == [2, 4]


def test_an_older_export_takes_a_size_as_an_argument():
    module = hlokit.parse("""func.func @main(%n: tensor<i32>, %x: tensor<?xi32>) -> tensor<?xi32> {
      %shape = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
      %steps = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xi32>
      %sum = stablehlo.add %x, %steps : tensor<?xi32>
      return %sum : tensor<?xi32>
    }""")
    run = hlokit.compile(module)
    assert run(2, [10, 10]).tolist() == [10, 11]
    with pytest.raises(hlokit.RunError, match="is 3, and should be 2"):
        run(3, [10, 10])
