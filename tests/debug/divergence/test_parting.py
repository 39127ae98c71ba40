"""Small modules, for what must and must not count as parting."""

import numpy as np
import pytest

import hlokit
from hlokit.debug import diverge
from hlokit.formats.arrays import save_arrays
from support.running import counting_loop, entry, hlo

X = np.random.default_rng(0).normal(size=(8, 8)).astype("f4")


def program(body, x=X):
    return hlokit.Snapshot(entry(f"x = f32[8,8] parameter(0)\n{body}"), (x,))


SINE = "ROOT y = f32[8,8] sine(x)"


def test_a_transposed_output_is_another_output():
    found = diverge(
        program(SINE),
        program("y = f32[8,8] sine(x) ROOT t = f32[8,8] transpose(y), dimensions={1,0}"),
    )
    assert found.outputs.verdict == "mismatch"
    assert "another order" in str(found)


def test_an_output_of_another_shape_is_said_to_be_transposed():
    rows = "y = f32[2,8] slice(x), slice={[0:2], [0:8]}"
    turned = program(f"{rows} ROOT t = f32[8,2] transpose(y), dimensions={{1,0}}")
    assert "axes in another order" in str(diverge(program(rows), turned))
    assert not diverge(turned, turned).notes


def test_one_element_of_an_argument():
    other = X.copy()
    other[5, 2] += 1e-3
    found = diverge(program(SINE), program(SINE, other))
    assert (found.gap.differing, found.gap.rows) == (1, "[5, 2]")
    assert "argument parameter 0 differs" in found.causes[0]


def test_a_nan_on_one_side():
    found = diverge(
        program("a = f32[8,8] abs(x) ROOT y = f32[8,8] sqrt(a)"),
        program("ROOT z = f32[8,8] sqrt(x)"),
    )
    assert found.first.b.place.instruction.name == "z"
    assert found.to_json()["outputs"]["verdict"] == "mismatch"


def test_nothing_but_nans_is_no_agreement():
    nans = program(SINE, X * np.nan)
    with pytest.raises(hlokit.HloError, match="could not be judged"):
        diverge(nans, nans)


def test_outputs_that_have_nothing_in_common():
    with pytest.raises(hlokit.HloError, match="no output of one size"):
        diverge(program(SINE), program("ROOT y = f32[3,3] slice(x), slice={[0:3],[0:3]}"))


def test_an_output_of_one_side_only_is_named():
    both = program(
        "y = f32[8,8] sine(x) c = s32[] constant(1) ROOT t = (s32[], f32[8,8]) tuple(c, y)"
    )
    found = diverge(program(SINE), both)
    assert found.first is None
    assert found.notes == ["Not compared, as only B has them: output 0."]


def test_a_recorded_result_that_the_replay_does_not_give_is_noted():
    recorded = program(SINE)
    recorded.result = np.cos(X)
    assert "B's recorded result" in diverge(program(SINE), recorded).notes[0]


def logistic(rate, body):
    constants = f"""r0 = f32[] constant({rate}) r = f32[64] broadcast(r0), dimensions={{}}
        rx = f32[64] multiply(r, x)"""
    start = np.linspace(0.1, 0.9, 64, dtype="f4")
    return hlokit.Snapshot(counting_loop("f32[64]", f"{constants}\n{body}", 60), (start,))


EXPANDED = "rxx = f32[64] multiply(rx, x) next = f32[64] subtract(rx, rxx)"
FACTORED = """o = f32[] constant(1) ones = f32[64] broadcast(o), dimensions={}
    rest = f32[64] subtract(ones, x) next = f32[64] multiply(rx, rest)"""


def test_chaos_is_drift():
    found = diverge(logistic(3.9, EXPANDED), logistic(3.9, FACTORED))
    assert found.first is None, str(found)
    assert "drift apart" in str(found)
    assert found.growth[-1].gap > 100 * found.growth[0].gap


def test_chaos_does_not_hide_a_fault():
    found = diverge(logistic(3.9, EXPANDED), logistic(3.91, EXPANDED))
    assert found.causes == ["a constant differs: A has 3.9, and B has 3.91"]
    assert found.first.a.place.path[0].iteration == 0


def test_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hlokit.save(program(SINE), "a.pb")
    hlokit.save(program(SINE).module, "same.hlo")
    hlokit.save(program("ROOT y = f32[8,8] cosine(x)").module, "other.hlo")
    save_arrays("sine.npz", np.sin(X))
    codes = [hlo("diverge", "a.pb", each).exit_code for each in ("same.hlo", "other.hlo")]
    assert codes == [0, 1]
    assert hlo("diverge", "sine.npz", "a.pb").exit_code == 0
    assert hlo("diverge", "sine.npz", "sine.npz").exit_code == 2


def test_safetensors_keys_are_taken_in_the_order_of_the_module(tmp_path):
    saving = pytest.importorskip("safetensors.numpy")
    second = np.tanh(np.sin(X) * 1.01)
    saving.save_file({"z": np.sin(X), "m": second, "a": np.exp(second)}, tmp_path / "t.safetensors")
    module = program("s = f32[8,8] sine(x) t = f32[8,8] tanh(s) ROOT e = f32[8,8] exponential(t)")
    found = diverge(tmp_path / "t.safetensors", module)
    assert (found.last.a.key, found.first.a.key) == ("z", "m")
    assert found.first.b.place.instruction.name == "t"


@pytest.mark.parametrize("start", [0, 1])
def test_outputs_of_one_path_and_two_sizes_are_compared_where_they_overlap(start):
    jax = pytest.importorskip("jax")
    a = hlokit.jax.capture(lambda x: (x * 2, jax.numpy.sin(x)), X)
    b = hlokit.jax.capture(lambda x: (x * 2, jax.numpy.sin(x[start : start + 5])), X)
    found = diverge(a, b)
    assert (found.first is None) == (start == 0)
    assert found.notes == ["Of A, only a part is compared: result[1][0:5, :]."]
