import numpy as np
import pytest

import hlokit
from support.pallas import (
    ANYWHERE,
    DMA,
    IN_SMEM,
    captured,
    counting,
    jax,
    jnp,
    like,
    pl,
    pltpu,
    replayed,
)

X = counting(40, 128)
ROWS = pl.BlockSpec((8, 128), lambda i: (i, 0))


def double(x, out):
    out[...] = x[...] * 2


def test_a_product_adds_up_along_the_last_dimension_of_the_grid():
    def kernel(x, y, out, total):
        @pl.when(pl.program_id(2) == 0)
        def _():
            total[...] = jnp.zeros_like(total)

        total[...] += x[...] @ y[...]
        out[...] = total[...]

    x, y = counting(16, 256) % 5, counting(256, 256) % 7
    call = pl.pallas_call(
        kernel,
        like(x),
        grid=(2, 2, 2),
        in_specs=[
            pl.BlockSpec((8, 128), lambda i, j, k: (i, k)),
            pl.BlockSpec((128, 128), lambda i, j, k: (k, j)),
        ],
        out_specs=pl.BlockSpec((8, 128), lambda i, j, k: (i, j)),
        scratch_shapes=[pltpu.VMEM((8, 128), jnp.float32)],
    )
    assert (replayed(call, x, y, on_xla=True) == x @ y).all()


def test_a_last_block_overhangs():
    block = pl.BlockSpec((16, 128), lambda i: (i, 0))
    call = pl.pallas_call(double, like(X), grid=(3,), in_specs=[block], out_specs=block)
    assert (replayed(call, X) == X * 2).all()


def test_blocks_may_be_counted_in_elements():
    block = pl.BlockSpec((pl.Element(8), pl.Element(128)), lambda i: (8 * i + 16, 0))
    call = pl.pallas_call(double, like(X[:16]), grid=(2,), in_specs=[block], out_specs=ROWS)
    assert (replayed(call, X) == X[16:32] * 2).all()


@pytest.mark.parametrize("count", [0, 2])
def test_a_grid_of_a_given_length_updates_chosen_blocks_in_place(count):
    def update(count, rows, x):
        chosen = pl.BlockSpec((8, 128), lambda i, rows: (rows[i], 0))
        spec = pltpu.PrefetchScalarGridSpec(1, (count,), [chosen], chosen)
        kernel = lambda _, x, out: double(x, out)  # noqa: E731
        return pl.pallas_call(kernel, like(x), grid_spec=spec, input_output_aliases={1: 0})(rows, x)

    expected = X.reshape(5, 8, 128).copy()
    expected[[3, 1][:count]] *= 2
    assert (
        replayed(update, np.int32(count), np.int32([3, 1, 0]), X) == expected.reshape(40, 128)
    ).all()


def test_an_input_that_is_whole_is_one_buffer_with_its_output():
    def kernel(x, _):
        x[0] += 1

    specs = {"in_specs": [IN_SMEM], "out_specs": IN_SMEM, "input_output_aliases": {0: 0}}
    x = np.int32([5, 6])
    assert replayed(pl.pallas_call(kernel, like(x), grid=(3,), **specs), x).tolist() == [8, 6]


def copying(span, x, out, done):
    rows = pl.ds(span[0], span[1])
    pltpu.async_copy(x.at[rows], out.at[rows], done).wait()


def copy_rows(span, x):
    def kernel(span, x, _, out, done):
        copying(span, x, out, done)

    specs = {"in_specs": [IN_SMEM, ANYWHERE, ANYWHERE], "out_specs": ANYWHERE}
    call = pl.pallas_call(
        kernel, like(x), scratch_shapes=[DMA], input_output_aliases={2: 0}, **specs
    )
    return call(span, x, jnp.zeros_like(x))


@pytest.mark.parametrize(("start", "size"), [(3, 0), (3, 5), (1, 37), (32, 8)])
def test_a_copy_has_a_size_that_is_given_at_run_time(start, size):
    x, expected = X[:38], np.zeros_like(X[:38])  # the last copy goes on to the end of a tile
    expected[start : start + size] = x[start : start + size]
    assert (replayed(copy_rows, np.int32([start, size]), x) == expected).all()


def test_a_pipeline_inside_a_kernel():
    def kernel(x, out):
        block = pl.BlockSpec((16, 128), lambda i: (i, 0))
        pltpu.emit_pipeline(double, grid=(3,), in_specs=[block], out_specs=[block])(x, out)

    call = pl.pallas_call(kernel, like(X), in_specs=[ANYWHERE], out_specs=ANYWHERE)
    assert (replayed(call, X) == X * 2).all()


def failure(function, *arguments, backend="builtin"):
    with pytest.raises(hlokit.RunError) as caught:
        hlokit.run(captured(function, *arguments), backend=backend)
    assert caught.value.file == __file__
    with open(__file__) as file:
        return caught.value.message, file.readlines()[caught.value.line - 1]


@pytest.mark.parametrize("backend", ["builtin", "xla"])
def test_a_block_out_of_bounds_is_an_error(backend):
    beyond = pl.BlockSpec((8, 128), lambda i: (i * 2, 0))
    call = pl.pallas_call(double, like(X), grid=(5,), in_specs=[beyond], out_specs=ROWS)
    message, line = failure(call, X, backend=backend)
    assert message == (
        "kernel 'double', at grid point (3): block (6, 0) of input0 is out of bounds: "
        "its shape [40, 128] has [5, 1] blocks"
    )
    assert "i * 2" in line


@pytest.mark.parametrize(("start", "rows"), [(36, "36:44"), (-1, "-1:7")])
def test_a_copy_out_of_bounds_is_an_error(start, rows):
    message, line = failure(copy_rows, np.int32([start, 8]), X)
    assert f"a copy from input1[{rows}, 0:128] is out of bounds" in message
    assert "async_copy" in line


def test_a_load_out_of_bounds_is_an_error():
    def kernel(at, x, out):
        out[...] = x[pl.ds(at[0], 8), :]

    call = pl.pallas_call(kernel, like(X[:8]), in_specs=[IN_SMEM, pl.BlockSpec()])
    assert "a load of input1[33:41, 0:128]" in failure(call, np.int32([33]), X)[0]


def test_a_wait_for_a_copy_that_was_never_started_is_an_error():
    def kernel(x, out, done):
        pltpu.make_async_copy(x, out, done).wait()

    call = pl.pallas_call(kernel, like(X), in_specs=[ANYWHERE], scratch_shapes=[DMA])
    message, line = failure(call, X)
    assert "the wait for 20480 bytes can never end: its semaphore stays at 0" in message
    assert "wait()" in line


def test_a_kernel_under_vmap_in_a_scan():
    call = pl.pallas_call(double, like(X), grid=(5,), in_specs=[ROWS], out_specs=ROWS)

    def model(x):
        return jax.lax.scan(lambda x, _: (jax.vmap(call)(x), None), x, length=3)[0]

    assert (replayed(model, np.stack([X, -X])) == [X * 8, X * -8]).all()


def test_fake_data_for_a_kernel_s_tables_stays_in_bounds():
    module = captured(copy_rows, np.int32([0, 0]), X[:8]).module
    for seed in range(4):
        span, _ = hlokit.fake_arguments(module, seed=seed)
        assert set(span) <= {0, 1}


def test_a_kernel_in_an_optimized_module_has_tiled_operands():
    call = pl.pallas_call(double, like(X), grid=(5,), in_specs=[ROWS], out_specs=ROWS)
    text = hlokit.to_text(captured(call, X).module).replace("{1,0}", "{1,0:T(8,128)}")
    module = hlokit.parse(text.replace(", entry_comp", ", is_scheduled=true, entry_comp"))
    assert (hlokit.run(module, X) == X * 2).all()
    with pytest.warns(hlokit.HloWarning):
        assert (hlokit.run(module, X, backend="xla") == X * 2).all()


def test_an_aliased_input_reads_the_blocks_that_its_output_has_written():
    call = pl.pallas_call(
        double,
        like(X[:20]),
        grid=(6,),
        in_specs=[(in_turns := pl.BlockSpec((8, 128), lambda i: (i % 3, 0)))],
        out_specs=in_turns,
        input_output_aliases={0: 0},
    )
    assert (replayed(call, X[:20]) == X[:20] * 4).all()
