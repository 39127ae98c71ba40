import numpy as np
import pytest

import hlokit
from support.pallas import ANYWHERE, DMA, captured, counting, jax, like, pl, pltpu, replayed

X = counting(32, 128)
SHARDS = X.reshape(4, 8, 128)


def on_four_devices(kernel, shape, *scratch, **options):
    call = pl.pallas_call(
        kernel, shape, in_specs=[ANYWHERE], out_specs=ANYWHERE, scratch_shapes=scratch, **options
    )
    mesh = jax.sharding.AbstractMesh((4,), ("ring",), (jax.sharding.AxisType.Auto,))
    rows = jax.P("ring")
    return jax.shard_map(call, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)


def sending(source, target, sent, received, step=1):
    device = (jax.lax.axis_index("ring") + step) % 4
    return pltpu.make_async_remote_copy(source, target, sent, received, device_id=(device,))


def test_a_ring_gathers_all_shards_after_a_barrier():
    def kernel(x, out, sent, received):
        own, step = jax.lax.axis_index("ring"), pl.program_id(0)

        @pl.when(step == 0)
        def _():
            pltpu.sync_copy(x, out.at[own])
            barrier = pltpu.get_barrier_semaphore()
            pl.semaphore_signal(barrier, device_id=((own + 3) % 4,))
            pl.semaphore_wait(barrier, 1)

        slot = out.at[(own - step) % 4]
        copy = sending(slot, slot, sent, received.at[step])
        copy.start()
        copy.wait()

    settings = {"grid": (3,), "compiler_params": pltpu.CompilerParams(collective_id=0)}
    gather = on_four_devices(kernel, like(SHARDS), DMA, DMA((3,)), **settings)
    assert (replayed(gather, X, on_xla=True).reshape(4, 4, 8, 128) == SHARDS).all()


def test_a_device_may_wait_for_code_that_comes_later():
    """The last device starts, and each of the others hands on what it has waited for."""

    def kernel(x, out, sent, received):
        own = jax.lax.axis_index("ring")
        copy = sending(out, out, sent, received, step=3)
        pl.when(own < 3)(copy.wait_recv)
        pl.when(own == 3)(lambda: pltpu.sync_copy(x, out))

        @pl.when(own > 0)
        def _():
            copy.start()
            copy.wait_send()

    result = replayed(on_four_devices(kernel, like(SHARDS[0]), DMA, DMA), X)
    assert (result.reshape(4, 8, 128) == SHARDS[3]).all()


def test_each_device_sends_rows_of_its_own_number():
    def kernel(x, out, sent, received):
        own = jax.lax.axis_index("ring")
        for rows in (lambda n: pl.ds(0, n + 1), lambda n: pl.ds(n + 1, 7 - n)):
            sending(x.at[rows(own)], out.at[rows(own)], sent, received).start()
        sending(x, out, sent, received).wait()

    result = replayed(on_four_devices(kernel, like(SHARDS[0]), DMA, DMA), X)
    assert (result == np.roll(X, 8, 0)).all()


@pytest.mark.parametrize("backend", ["builtin", "xla"])
def test_a_wait_that_no_device_satisfies_is_an_error(backend):
    def kernel(x, out, sent, received):
        copy = sending(x, out, sent, received)
        pl.when(jax.lax.axis_index("ring") != 1)(copy.start)
        copy.wait_recv()

    snapshot = captured(on_four_devices(kernel, like(SHARDS[0]), DMA, DMA), X)
    with pytest.raises(hlokit.RunError, match="the wait for 4096 bytes can never end") as caught:
        hlokit.run(snapshot, backend=backend)
    assert caught.value.line == kernel.__code__.co_firstlineno + 3


def test_a_copy_to_a_device_that_is_not_there_is_an_error():
    def kernel(x, out, sent, received):
        device = (jax.lax.axis_index("ring") + 1,)
        pltpu.async_remote_copy(x, out, sent, received, device_id=device).wait_send()

    with pytest.raises(hlokit.RunError, match="it sends to device 4, but there are 4"):
        hlokit.run(captured(on_four_devices(kernel, like(SHARDS[0]), DMA, DMA), X))
