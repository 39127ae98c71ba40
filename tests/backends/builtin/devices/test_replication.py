import json

import pytest

from support.running import python

PROGRAM = """
import json, warnings
import jax, jax.numpy as jnp, numpy as np, hlokit
from jax import lax
from jax.sharding import Mesh, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 8)
mesh = Mesh(np.array(jax.devices()).reshape(2, 4), ("data", "model"))
x = np.random.default_rng(0).normal(size=(8, 16)).astype("f4")

def mapped(body, out=P("data")):
    return jax.shard_map(body, mesh=mesh, in_specs=P("data", "model"), out_specs=out,
                         check_vma=False)

def ring(v):
    total = v
    for _ in range(3):
        v = lax.ppermute(v, "model", [(i, (i + 1) % 4) for i in range(4)])
        total += v
    return total

def late(x):
    def step(c, i):
        with jax.named_scope("layer"):
            y = mapped(lambda v: lax.psum(v, "model") + (i == 2) * v)(x)
        return c + y, None
    return lax.scan(step, jnp.zeros((8, 4)), jnp.arange(4))[0]

def second(x):
    unused, _ = mapped(lambda v: (v, v))(x)
    with jax.named_scope("second"):
        return 0 * unused + mapped(lambda v: v * 2)(x)

cases = {
    "summed": mapped(lambda v: lax.psum(v, "model")),
    "ring": mapped(ring),
    "ring_bf16": mapped(lambda v: ring(v.astype("bfloat16") / 3)),
    "cancelling": mapped(lambda v: ring(v / 3) - lax.psum(v / 3, "model")),
    "nans": mapped(lambda v: jnp.log(lax.psum(v, "model"))),
    "unused": lambda x: mapped(lambda v: (v, lax.psum(v, "model")))(x)[1],
    "cut_off": lambda x: mapped(lambda v: jnp.hstack([lax.psum(v, "model"), v]))(x)[:, :4],
    "missing": mapped(lambda v: v),
    "slight": mapped(lambda v: 1 + 1e-6 * v),
    "integers": mapped(lambda v: v.argmax(1)),
    "one_nan": mapped(lambda v: jnp.sqrt(v * 0 + 2.5 - lax.axis_index("model")) * 0),
    "other_axis": mapped(lambda v: lax.psum(v, "model"), P()),
    "late": late,
    "second": second,
}
said = {}
for name, f in cases.items():
    with warnings.catch_warnings(record=True, action="always") as caught:
        hlokit.run(hlokit.jax.capture(f, x))
    said[name] = "".join(str(each.message) for each in caught)
print(json.dumps(said))
"""


@pytest.fixture(scope="module")
def said():
    pytest.importorskip("jax")
    return json.loads(python(PROGRAM))


@pytest.mark.parametrize(
    "name", ["summed", "ring", "ring_bf16", "cancelling", "nans", "unused", "cut_off"]
)
def test_healthy_program_is_not_blamed(said, name):
    assert said[name] == ""


@pytest.mark.parametrize("name", ["missing", "slight", "integers", "one_nan", "late", "second"])
def test_missing_sum_is_found_with_its_axis(said, name):
    assert "declared replicated over the mesh axis 'model', and is not" in said[name]


def test_place_is_that_of_the_output_that_matters(said):
    assert "axis 'data'," in said["other_axis"]
    assert "[iteration 2]" in said["late"]
    assert "layer, <string>:" in said["late"]
    assert "second, <string>:" in said["second"]
