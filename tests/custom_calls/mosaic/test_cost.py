import numpy as np

from hlokit.inspection import memory, stats
from support.pallas import ANYWHERE, DMA, IN_SMEM, captured, jax, jnp, like, pl, pltpu

X = np.ones((512, 128), np.float32)
BLOCK_BYTES, PRODUCT = 128 * 128 * 4, 2 * 128**3


def lower_triangle(is_wanted):
    def kernel(table, x, y, out):
        @pl.when(is_wanted(table, pl.program_id(0), pl.program_id(1)))
        def _():
            out[...] = x[...] @ y[...]

    def call(table, x, **options):
        maps = (lambda i, j, _: (i, 0), lambda i, j, _: (j, 0), lambda i, j, _: (i, j))
        *inputs, output = (pl.BlockSpec((128, 128), each) for each in maps)
        spec = pltpu.PrefetchScalarGridSpec(1, (4, 4), inputs, output)
        shape = jax.ShapeDtypeStruct((512, 512), jnp.float32)
        return pl.pallas_call(kernel, shape, grid_spec=spec, **options)(table, x, x)

    return call


TABLE = np.tri(4, dtype=np.int32)


def test_only_the_branches_that_run_and_the_blocks_that_move_count():
    found = stats(captured(lower_triangle(lambda _, i, j: j <= i), TABLE, X))
    assert found.flops == 10 * PRODUCT
    assert found.bytes_moved == (4 + 16 + 16) * BLOCK_BYTES + TABLE.nbytes


def test_a_table_tells_which_branches_run_if_it_is_a_constant():
    call = lower_triangle(lambda table, i, j: table[i, j] > 0)
    assert stats(captured(lambda x: jax.jit(call)(TABLE, x), X)).flops == 10 * PRODUCT
    assert stats(captured(call, TABLE, X)).flops == 16 * PRODUCT


def test_the_author_s_estimate_counts_only_where_the_code_cannot_tell():
    estimate = pl.CostEstimate(flops=1234, transcendentals=56, bytes_accessed=78)

    def counted(is_wanted):
        call = lower_triangle(is_wanted)
        return stats(captured(lambda *given: call(*given, cost_estimate=estimate), TABLE, X))

    assert counted(lambda _, i, j: j <= i).flops == 10 * PRODUCT
    stated = counted(lambda table, i, j: table[i, j] > 0)
    assert (stated.flops, stated.transcendentals) == (1234, 56)


def looping(limit):
    def kernel(table, x, out, block, done):
        def step(at, _):
            pltpu.async_copy(x.at[pl.ds(at * 128, 128)], block, done).wait()
            out[...] = jnp.exp(block[...])

        jax.lax.fori_loop(0, limit(table), step, None)

    scratch = [pltpu.VMEM((128, 128), jnp.float32), DMA]
    specs = {"in_specs": [IN_SMEM, ANYWHERE], "scratch_shapes": scratch}
    return captured(pl.pallas_call(kernel, like(X[:128]), grid=(4,), **specs), TABLE, X)


def test_a_loop_s_length_may_depend_on_the_grid():
    found = stats(looping(lambda _: pl.program_id(0) + 1))
    assert found.transcendentals == 10 * 128 * 128
    assert found.bytes_moved == (10 + 1) * BLOCK_BYTES + TABLE.nbytes


def test_a_loop_whose_length_is_an_argument_is_said_to_be_unknown():
    assert "FLOPs unknown" in str(stats(looping(lambda table: table[0, 0])))


def test_vmem_holds_two_of_each_block_and_the_scratch():
    found = memory(captured(lower_triangle(lambda _, i, j: j <= i), TABLE, X))
    assert [(each.kernel, each.vmem_bytes) for each in found.kernels] == [
        ("kernel", 6 * BLOCK_BYTES)
    ]
    assert "384.0 KiB  kernel" in str(found)
    assert memory(looping(lambda _: 2)).kernels[0].vmem_bytes == 2 * BLOCK_BYTES
