import base64
import contextlib
import json
import random

import numpy as np
import pytest
from click.testing import CliRunner

import hlokit
from hlokit.cli.main import main
from hlokit.custom_calls.mosaic import is_kernel
from hlokit.debug import find_nonfinite, precision
from hlokit.inspection import show_kernels, stats, view
from hlokit.passes import emulate_products, get_pass
from support.pallas import captured, counting, jnp, like, pl, pltpu

X = counting(24, 256) + 3


def logarithm(x, out):
    shifted = x[...] - 2
    out[...] = jnp.log(shifted)


def model(x):
    block = pl.BlockSpec((8, 128), lambda i, j: (i, j))
    return pl.pallas_call(logarithm, like(x), grid=(3, 2), in_specs=[block], out_specs=block)(x)


LINE = logarithm.__code__.co_firstlineno + 2


def test_a_nan_is_found_at_its_line_and_grid_point():
    x = X.copy()
    x[17, 130] = 1
    found = find_nonfinite(captured(model, x))
    assert (found.place.instruction.opcode, found.element) == ("log", (1, 2))
    assert (found.place.source, found.place.grid_point) == (f"test_pallas.py:{LINE}", (2, 1))
    assert found.place.stack[1].function == "model"
    assert "grid point    (2, 1)" in str(found)


def test_a_nan_in_a_kernel_can_be_drawn():
    snapshot = captured(model, X - 3)
    assert "makes a NaN" in view(snapshot, format="dot", color=find_nonfinite(snapshot))


def test_precision_names_a_line_of_the_kernel():
    assert f"test_pallas.py:{LINE}" in str(precision(captured(model, X), by="line"))


@pytest.mark.parametrize(("asked", "is_rounded"), [(None, True), ("highest", False)])
def test_products_round_as_a_dot_does(asked, is_rounded):
    def kernel(x, y, out):
        out[...] = jnp.dot(x[...], y[...], precision=asked)

    x, y = np.full((8, 128), 1 + 2.0**-10, np.float32), np.eye(128, dtype=np.float32)
    snapshot = captured(pl.pallas_call(kernel, like(x)), x, y)
    assert (hlokit.run(snapshot) == x).all()
    emulate_products(snapshot.module, "tpu")
    assert (hlokit.run(snapshot) == (1 if is_rounded else x)).all()


def test_a_kernel_is_widened_unless_a_plugin_supplies_it():
    wide, kept = captured(model, X).module, captured(model, X).module
    get_pass("widen-floats")(wide)
    np.testing.assert_allclose(
        hlokit.run(wide, X.astype(float)), np.log(X.astype(float) - 2), 1e-14
    )
    get_pass("widen-floats")(kept, {"logarithm"})
    assert any(map(is_kernel, kept.instructions()))


@pytest.mark.parametrize("backend", ["builtin", "xla"])
def test_a_plugin_wins(backend):
    options = hlokit.RunOptions(custom_calls={"logarithm": np.negative})
    assert (hlokit.run(captured(model, X), options=options, backend=backend) == -X).all()


def test_the_code_is_shown_in_place_of_base64(tmp_path):
    hlokit.save(captured(model, X), path := tmp_path / "kernel.pb")
    text = CliRunner().invoke(main, ["print", "--kernels", str(path)]).output
    assert "TUzvUg" not in text
    assert "kernel logarithm, grid (i0 < 3, i1 < 2) {" in text
    assert "input0: vmem f32[8,128] at block (i0, i1)" in text
    assert f"f32[8,128] = math.log(%2)  // test_pallas.py:{LINE}" in text


def with_code(change, snapshot=None):
    snapshot = snapshot or captured(model, X)
    module = snapshot.module.clone()
    (call,) = filter(is_kernel, module.instructions())
    config = json.loads(call["backend_config"])
    settings = config["custom_call_config"]
    settings["body"] = base64.b64encode(change(base64.b64decode(settings["body"]))).decode()
    call["backend_config"] = json.dumps(config)
    return module


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda code: code[:200], "its code is malformed: its bytecode is cut short"),
        (lambda code: b"module {}", "its code is malformed: its code is not MLIR bytecode"),
        (lambda code: code.replace(b"math.log", b"math.lug"), "hlokit lacks its op math.lug"),
        (lambda code: code.replace(b"core_type<tc>", b"core_type<sc>"), "it is for the SparseCore"),
    ],
)
def test_what_cannot_run_is_refused_with_the_reason_and_can_be_stubbed(change, reason):
    module = with_code(change)
    with pytest.raises(hlokit.RunError, match=f"because {reason}: supply a function"):
        hlokit.run(module, X)
    with pytest.warns(hlokit.HloWarning, match="are fake"):
        hlokit.run(module, X, options=hlokit.RunOptions(stub_custom_calls=True))


def test_the_chip_s_random_bits_are_refused():
    def kernel(out):
        out[...] = pltpu.prng_random_bits(out.shape).astype(out.dtype)

    with pytest.raises(hlokit.RunError, match="it draws the TPU's own random bits"):
        hlokit.run(captured(pl.pallas_call(kernel, like(X))))


def test_damaged_code_raises_only_our_errors():
    snapshot, chance, ran = captured(model, X), random.Random(0), 0

    def damage(code):
        at = chance.randrange(len(code))
        return code[:at] + bytes([chance.randrange(256)]) + code[at + 1 :]

    for _ in range(100):
        module = with_code(damage, snapshot)
        show_kernels(module), stats(module)
        with contextlib.suppress(hlokit.HloError):
            hlokit.run(module, X, options=hlokit.RunOptions(timeout=1, on_finding=None))
            ran += 1
    assert 0 < ran < 100


@pytest.mark.parametrize("name", ["matmul", "semaphore_dma", "boolean_constant"])
def test_results_that_jax_s_authors_recorded_on_a_tpu(name, tmp_path):
    package = "jax._src.internal_test_util.export_back_compat_test_data.pallas"
    records = vars(pytest.importorskip(f"{package}.mosaic_{name}")).values()
    record = next(each for each in records if isinstance(each, dict) and "inputs" in each)
    (path := tmp_path / "recorded.mlirbc").write_bytes(record["mlir_module_serialized"])
    module = hlokit.load(path)
    emulate_products(module, "tpu")
    result = hlokit.run(module, *record["inputs"])
    np.testing.assert_allclose(result, record["expected_outputs"][0], rtol=1e-6)
