"""Two ways to write one model agree, and a fault in either is found at its line."""

import functools
import subprocess
import sys

import numpy as np
import pytest

import hlokit
from hlokit.debug import diverge

jax = pytest.importorskip("jax")
from support import pairings  # noqa: E402
from support.pairings import STACKED, WEIGHTS, X, line  # noqa: E402


def captured(function, weights=WEIGHTS, x=X, **keywords):
    return hlokit.jax.capture(lambda weights, x: function(weights, x, **keywords), weights, x)


@functools.cache
def plain():
    return captured(pairings.unrolled)


def narrow(tree):
    return jax.tree.map(lambda each: each.astype("bfloat16"), tree)


def gradient(function):
    return jax.grad(lambda weights, x, **fault: (function(weights, x, **fault) ** 2).mean())


def compiled(faulty):
    function = jax.jit(lambda weights, x: pairings.unrolled(weights, x, faulty))
    return pairings.optimized(function, WEIGHTS, X)


WAYS = {
    "scanned": (lambda fault: captured(pairings.scanned, STACKED, fault=fault), "scanned"),
    "mapped": (lambda fault: captured(pairings.mapped, faulty=fault or None), "activation"),
    "decoded": (lambda fault: captured(pairings.decoded, fault=fault), "cached values"),
    "optimized": (lambda fault: compiled(fault or None), "activation"),
    "bf16": (
        lambda fault: captured(pairings.unrolled, *narrow((WEIGHTS, X)), faulty=fault or None),
        "activation",
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_healthy_ways_agree(way):
    found = diverge(plain(), WAYS[way][0](False))
    assert found.first is None, str(found)
    assert found.outputs.matches
    assert found.to_json()["first"] is None


@pytest.mark.parametrize(("way", "faulty_side"), list(zip(WAYS, "abbab")))
def test_fault_is_found_at_its_line(way, faulty_side):
    make, mark = WAYS[way]
    sides = [plain(), make(True)]
    found = diverge(*(sides if faulty_side == "b" else sides[::-1]))
    first = found.to_json()["first"]
    assert first[faulty_side]["source"] == line(mark), str(found)
    if way == "scanned":
        assert first[faulty_side]["path"][0]["iteration"] == 1
    else:
        assert {first["a"]["scope"], first["b"]["scope"]} == {"layer_1"}
    assert found.last is not None


@pytest.mark.parametrize("fault", [False, True])
def test_gradients_of_a_stack_against_those_of_layers(fault):
    stacked = captured(gradient(pairings.scanned), STACKED, fault=fault)
    found = diverge(captured(gradient(pairings.unrolled)), stacked)
    assert len(found.outputs.outputs) == 4 * pairings.LAYERS
    assert (found.first and found.first.b.place.source) == (line("scanned") if fault else None)


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    subprocess.run([sys.executable, pairings.__file__, folder], check=True)
    return folder


@pytest.mark.parametrize("name", ["manual", "manual.partitioned", "automatic.partitioned"])
@pytest.mark.parametrize("fault", [False, True])
def test_one_device_against_many(sharded, name, fault):
    is_manual = name.startswith("manual")
    one = captured(pairings.centred) if is_manual else plain()
    found = diverge(one, sharded / f"{name}.{fault}.pb")
    if not fault:
        assert found.first is None, str(found)
    elif is_manual:
        assert line("centring") in str(found).partition("First to differ")[2]
    else:
        assert [each.place.source for each in found.first] == [line("activation")] * 2
        assert found.first.b.place.scope == "layer_1"


def test_precision_follows_a_shard_map(sharded):
    manual = hlokit.debug.precision(sharded / "manual.False.pb", by="line")
    alone = hlokit.debug.precision(captured(pairings.centred), by="line")
    assert manual.outputs[0].error == pytest.approx(alone.outputs[0].error, rel=0.5)
    # A shadow that was lost at the collective would make the errors start again from nothing.
    last = [max(each.error_out for each in x.scopes) for x in (manual, alone)]
    assert last[0] == pytest.approx(last[1], rel=0.5)


def test_drift_in_bf16_is_shown():
    found = diverge(plain(), WAYS["bf16"][0](False))
    gaps = [each.gap for each in found.growth]
    assert gaps == sorted(gaps)
    assert 1e-3 < gaps[-1] < 0.1
    assert "rounding makes them drift apart" in str(found)


def changed(layer, **arrays):
    return [w | arrays if at == layer else w for at, w in enumerate(WEIGHTS)]


def test_argument_that_differs():
    wrong = WEIGHTS[1]["k"].copy()
    wrong[3] *= 1.5
    found = diverge(plain(), captured(pairings.unrolled, changed(1, k=wrong)))
    assert found.first.b.place.source == line("projections")
    (cause,) = found.causes
    assert cause.startswith("the argument weights[1]['k'] differs")
    assert "within [3, :]" in cause


def test_arguments_that_changed_places():
    found = diverge(plain(), captured(pairings.unrolled, changed(1, up=WEIGHTS[2]["up"])))
    assert found.causes == ["B's argument weights[1]['up'] holds what A has in weights[2]['up']"]


@pytest.mark.parametrize(("layer", "name"), [(0, "v"), (1, "k")])
def test_weight_read_in_the_place_of_another(layer, name):
    def misread(weights, x):
        weights[1]["v"] = weights[layer][name]
        return pairings.unrolled(weights, x)

    found = diverge(plain(), captured(misread))
    assert found.causes == [f"A reads weights[1]['v'], where B reads weights[{layer}]['{name}']"]
    assert found.first.b.place.scope == "layer_1"


def test_constant_that_differs():
    a, b = (hlokit.jax.capture(lambda x, e=e: pairings.norm(x, e), X / 50) for e in (1e-5, 1e-6))
    found = diverge(a, b)
    assert found.causes == ["a constant differs: A has 1e-05, and B has 1e-06"]
    assert found.first.a.place.source == line("norm")


@pytest.mark.parametrize("stacked_first", [False, True])
def test_side_without_arguments_takes_the_layers_of_the_other(stacked_first):
    sides = [plain(), captured(pairings.scanned, STACKED)][:: -1 if stacked_first else 1]
    assert diverge(sides[0], sides[1].module).outputs.matches
    with pytest.warns(hlokit.HloWarning, match="fake data"):
        assert diverge(sides[0].module, sides[1].module).outputs.matches


def activations(faulty):
    x, saved = X, {}
    for at, w in enumerate(WEIGHTS):
        saved[f"layers.{at}.norm"] = pairings.norm(x).swapaxes(0, 1)
        saved[f"layers.{at}"] = x = pairings.block(w, x, at == faulty)
    return {key: np.asarray(each) for key, each in saved.items()}


@pytest.mark.parametrize("way", ["scanned", "mapped", "decoded"])
def test_file_of_activations(tmp_path, way):
    module = WAYS[way][0](False)
    np.savez(tmp_path / "right.npz", **activations(None))
    np.savez(tmp_path / "wrong.npz", **activations(1))
    assert diverge(tmp_path / "right.npz", module).first is None
    found = diverge(module, tmp_path / "wrong.npz")
    assert found.to_json()["first"]["b"]["key"] == "layers.1"
    assert found.last.b.key == "layers.1.norm"
    assert found.first.a.place is not None


def test_layer_of_a_stack_read_in_the_place_of_another():
    def misread(weights, x):
        weights["up"] = weights["up"][::-1]
        return pairings.scanned(weights, x)

    found = diverge(captured(pairings.scanned, STACKED), captured(misread, STACKED))
    assert found.first.b.place.path[0].iteration == 0
    assert "weights['up']" in found.causes[0]
