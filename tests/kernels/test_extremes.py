import numpy as np
import pytest

import hlokit
from hlokit.ir.value import shape_of
from support.tiers import in_tier, of_operands

pytestmark = [
    pytest.mark.parametrize("tier", ["numpy", "native"]),
    pytest.mark.parametrize("opcode", ["maximum", "minimum"]),
    pytest.mark.parametrize("kind", ["bf16", "f32", "f64"]),
]


def zeros(kind, opcode, *dimensions):
    """Mostly the zero that loses. Gives the array, and where the other is."""
    wins = np.random.default_rng(dimensions).random(dimensions) < 1 / dimensions[-1]
    winner = 0.0 if opcode == "maximum" else -0.0
    return np.where(wins, winner, -winner).astype(hlokit.ElementType[kind.upper()].dtype), wins


def check(tier, opcode, kind, line, operands, wins):
    combiner = f"""f {{ a = {kind}[] parameter(0) b = {kind}[] parameter(1)
      ROOT c = {kind}[] {opcode}(a, b) }}"""
    shape = shape_of(wins.astype(operands[0].dtype))
    result = in_tier(tier, of_operands(f"{shape} {line}", *operands, before=combiner), *operands)
    assert not result.any()
    np.testing.assert_array_equal(np.signbit(result), ~wins if opcode == "maximum" else wins)


@pytest.mark.parametrize("count", [9, 70_000])
def test_pairs(tier, opcode, kind, count):
    x, wins = zeros(kind, opcode, count, 2)
    check(tier, opcode, kind, f"{opcode}(p0, p1)", list(x.T), wins.any(1))


def test_clamp(tier, opcode, kind):
    x, wins = zeros(kind, opcode, 20, 2)
    far = np.full(20, 1 if opcode == "maximum" else -1, x.dtype)
    operands = [*x.T, far] if opcode == "maximum" else [far, *x.T]
    check(tier, opcode, kind, "clamp(p0, p1, p2)", operands, wins.any(1))


@pytest.mark.parametrize(("rows", "length"), [(9, 5), (900, 5), (90, 70)])
def test_folds(tier, opcode, kind, rows, length):
    x, wins = zeros(kind, opcode, rows, length)
    start = np.array(-np.inf if opcode == "maximum" else np.inf, x.dtype)
    reduce = "reduce(p0, p1), dimensions={1}, to_apply=f"
    check(tier, opcode, kind, reduce, [x, start], wins.any(1))
    running = f"reduce-window(p0, p1), window={{size=1x{length} pad=0_0x{length - 1}_0}}"
    check(tier, opcode, kind, f"{running}, to_apply=f", [x, start], wins.cumsum(1) > 0)


def test_scatter(tier, opcode, kind):
    x, wins = zeros(kind, opcode, 30, 4)
    places = np.arange(30, dtype=np.int32).repeat(3)[:, None]
    line = """scatter(p0, p1, p2), update_window_dims={}, inserted_window_dims={0},
      scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=f"""
    check(tier, opcode, kind, line, [x[:, 0], places, x[:, 1:].ravel()], wins.any(1))
