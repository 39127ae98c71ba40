import warnings

import numpy as np
import pytest

import hlokit
import hlokit.jax
from hlokit.replay.replaying import replay_snapshot
from support.pallas import IN_SMEM, captured, counting, jnp, like, pl, pltpu

X = counting(32, 128) + 1
ROWS = pl.BlockSpec((8, 128), lambda i: (i, 0))


def halve(x, out):
    out[...] = x[...] / 2


def two_blocks(x, **options):
    return pl.pallas_call(halve, like(x), grid=(2,), in_specs=[ROWS], out_specs=ROWS, **options)(x)


def findings(snapshot, backend="builtin"):
    found = []
    hlokit.run(snapshot, backend=backend, options=hlokit.RunOptions(on_finding=found.append))
    return [each.message for each in found]


MESSAGE = (
    "memory that kernel 'halve' never wrote reaches the result, "
    "in blocks (2, 0) and (3, 0) of its output 0"
)


@pytest.mark.parametrize("backend", ["builtin", "xla"])
def test_the_kernel_and_its_blocks_are_named(backend):
    assert findings(captured(two_blocks, X), backend) == [MESSAGE]


def test_the_same_is_said_of_an_interpreted_kernel():
    assert findings(hlokit.jax.capture(two_blocks, X, interpret=True)) == [MESSAGE]


def test_it_warns_once():
    function = hlokit.compile(captured(lambda x: two_blocks(x) + two_blocks(-x), X))
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        function(X), function(X)
    assert [MESSAGE in str(each.message) for each in given] == [True]


def test_what_the_caller_drops_is_no_fault():
    assert not findings(captured(lambda x: two_blocks(x)[:16], X))
    assert not findings(hlokit.jax.capture(lambda x: two_blocks(x, interpret=True)[:16], X))


@pytest.mark.parametrize("combine", [jnp.add, jnp.maximum, jnp.minimum, jnp.multiply])
@pytest.mark.parametrize("x", [X, -X, X.astype(np.int32)], ids=["positive", "negative", "integer"])
def test_scratch_that_is_never_cleared(combine, x):
    def kernel(x, out, total):
        total[...] = combine(total[...], x[...])
        out[...] = total[...]

    first = pl.BlockSpec((8, 128), lambda i: (0, 0))
    specs = {
        "in_specs": [ROWS],
        "out_specs": first,
        "scratch_shapes": [pltpu.VMEM((8, 128), x.dtype)],
    }
    (message,) = findings(captured(pl.pallas_call(kernel, like(x[:8]), grid=(4,), **specs), x))
    assert message.endswith("in all of its output 0")


def test_an_output_block_that_is_visited_again_starts_empty():
    def kernel(x, out):
        out[...] = jnp.where(pl.program_id(0) < 2, 0, out[...]) + x[...]

    in_turns = pl.BlockSpec((8, 128), lambda i: (i % 2, 0))
    call = pl.pallas_call(kernel, like(X[:16]), grid=(4,), in_specs=[ROWS], out_specs=in_turns)
    (message,) = findings(captured(call, X))
    assert "blocks (0, 0) and (1, 0)" in message


def test_what_overhangs_counts_unless_it_is_masked():
    def total(is_masked):
        def kernel(x, out):
            rows = jnp.arange(16)[:, None] + 16 * pl.program_id(0)
            out[...] = jnp.where((rows < 24) | (not is_masked), x[...], 0).reshape(2, 8, 128).sum(0)

        block = pl.BlockSpec((16, 128), lambda i: (i, 0))
        call = pl.pallas_call(kernel, like(X[:16]), grid=(2,), in_specs=[block], out_specs=ROWS)
        return findings(captured(call, X[:24]))

    assert not total(True)
    assert "in block (1, 0) of" in total(False)[0]


def verdict(snapshot, recorded, **options):
    snapshot.result = recorded
    report = replay_snapshot(snapshot, **options)
    assert [each.rule for each in report.findings] == ["unwritten-memory"]
    assert report.ok == report.recorded.matches
    return report.recorded


@pytest.mark.parametrize("options", [{}, {"runs": 2}, {"rtol": 1e-3}, {"emulate": "tpu"}])
def test_a_verdict_leaves_those_elements_out_and_judges_the_others(options):
    snapshot, on_the_chip = captured(two_blocks, X), X / 2
    on_the_chip[16:] = 77
    comparison = verdict(snapshot, on_the_chip, **options)
    assert comparison.matches and comparison.outputs[0].unjudged == 16 * 128
    on_the_chip[3, 4] += 1
    assert verdict(snapshot, on_the_chip, **options).outputs[0].mismatches == 1


def test_a_result_that_is_right_by_luck_is_no_match():
    def kernel(x, out):
        out[...] += x[...]

    assert verdict(captured(pl.pallas_call(kernel, like(X)), X), X).verdict == "unjudged"


@pytest.mark.parametrize(("limit", "count"), [(2, 0), (3, 1)])
def test_looking_past_the_end_of_a_table_counts_only_if_it_is_used(limit, count):
    def kernel(table, out):
        at = pl.program_id(0)
        out[at] = jnp.where(at < limit, table[at], 0)

    table, specs = np.int32([4, 5]), {"in_specs": [IN_SMEM], "out_specs": IN_SMEM}
    snapshot = captured(pl.pallas_call(kernel, like(np.int32([0] * 3)), grid=(3,), **specs), table)
    assert len(findings(snapshot)) == count


@pytest.mark.parametrize(("start", "rows"), [(28, "4:8"), (-3, "0:3"), (99, None)])
def test_an_unchecked_load_may_pass_the_end_of_its_ref(start, rows):
    def kernel(at, x, out):
        out[...] = x[pl.ds(at[0], 8), :]

    unchecked = pltpu.CompilerParams(disable_bounds_checks=True)
    specs = {"in_specs": [IN_SMEM, pl.BlockSpec()], "compiler_params": unchecked}
    snapshot = captured(pl.pallas_call(kernel, like(X[:8]), **specs), np.int32([start]), X)
    (message,) = findings(snapshot)
    assert (f"elements in [{rows}, 0:128]" if rows else "all of") in message
    result = hlokit.run(snapshot, options=hlokit.RunOptions(on_finding=None))
    assert all((result[at] == X[start + at]).all() for at in range(8) if 0 <= start + at < 32)
