import pytest

import hlokit
from hlokit.inspection import stats
from support.inspected import TEXT, chain, edited


def test_totals_count_each_trip():
    found = stats(hlokit.parse(TEXT))
    subtractions, counting, product, summing = 5 * 4, 5 + 6, 2 * 16, 3
    assert found.flops == subtractions + counting + product + summing
    assert found.transcendentals == 5 * 4
    assert found.bytes_moved == 5 * (32 + 12) + 6 * 9 + (64 + 32) + 24
    assert str(found.signature) == "(f32[4], f32[4,4]) -> f32[]"
    assert found.opcodes["parameter"] == 8


def test_rankings():
    module = hlokit.parse(TEXT)
    found = stats(module)
    assert [each.name for each in found.costliest[:2]] == ["cooled", "mixed"]
    assert sum(found.costs[each].share for each in found.costliest) == pytest.approx(1)
    assert found.costs[module.instruction("cooled")][:4] == (5, 20, 20, 160)
    assert found.costs[module.instruction("loop")].flops == 31
    assert [(each.name, str(shape)) for each, shape in found.largest_arrays[:1]] == [
        ("w", "f32[4,4]")
    ]


def test_a_fusion_is_spread_over_its_source_lines():
    lines = {str(frame): cost[1:4] for frame, cost in stats(hlokit.parse(TEXT)).lines.items()}
    assert lines == {
        "model.py:7": (20, 0, 0),
        "model.py:8": (0, 20, 160),
        "model.py:12": (32, 0, 96),
    }


def test_collectives_in_a_loop():
    gathering = """  all = f32[8] all-gather(old), dimensions={0}, replica_groups={{0,1}}
      begun = (f32[4], f32[16]) all-gather-start(old), dimensions={0}, replica_groups={{0,1,2,3}}
      ended = f32[16] all-gather-done(begun)
      part = f32[2] reduce-scatter(old), dimensions={0}, replica_groups={{0,1}}, to_apply=sum
      ROOT on"""
    found = stats(hlokit.parse(edited("  ROOT on", gathering)))
    assert [(each.name, size) for each, size in found.collectives.items()] == [
        ("begun", 5 * 64),
        ("all", 5 * 32),
        ("part", 5 * 16),
    ]


def test_the_costlier_branch_counts():
    text = """cheap { ROOT p = f32[9] parameter(0) }
    dear { q = f32[9] parameter(0)  ROOT n = f32[9] negate(q) }
    ENTRY e { c = pred[] parameter(0)  x = f32[9] parameter(1)
      ROOT r = f32[9] conditional(c, x, x), true_computation=cheap, false_computation=dear }"""
    assert stats(hlokit.parse(text)).flops == 9


def test_unknown_work_is_named():
    text = 'ENTRY e { ROOT c = f32[9] custom-call(), custom_call_target="mystery" }'
    assert stats(hlokit.parse(text)).uncounted == {"mystery": 1}


def test_a_broken_module_gets_the_verifiers_error():
    with pytest.raises(hlokit.VerifyError):
        stats(hlokit.parse(edited("lhs_contracting_dims={1}", "lhs_contracting_dims={7}")))


def test_a_long_chain_needs_no_recursion():
    assert stats(chain(5000)).flops == 5000


def test_a_window_that_covers_a_dimension_is_one_reduction():
    text = """most { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT m = f32[] maximum(a, b) }
    ENTRY e {
      x = f32[4,8] parameter(0)  low = f32[] constant(-inf)
      ROOT r = f32[4,8] reduce-window(x, low), window={size=1x%d pad=0_0x7_%d}, to_apply=most
    }"""
    assert stats(hlokit.parse(text % (15, 7))).flops == 4 * 7
    assert stats(hlokit.parse(text % (8, 0))).flops == 32 * 7  # a running maximum


def test_costs_by_scope():
    text = """ENTRY e {
      x = f32[4] parameter(0)
      a = f32[4] negate(x), metadata={op_name="jit(f)/jvp(Net)/Block_0/Dense_0/neg"}
      b = f32[4] negate(a), metadata={op_name="jit(f)/transpose(jvp(Net))/Block_0/neg"}
      ROOT c = f32[4] negate(b)
    }"""
    found = stats(hlokit.parse(text))
    assert set(found.by_scope()) == {"Net/Block_0/Dense_0", "Net/Block_0", ""}
    assert {name: e.flops for name, e in found.by_scope(2).items()} == {"Net/Block_0": 8, "": 4}


def test_a_call_whose_work_depends_on_its_data_is_uncounted_and_shows_no_loop():
    found = stats(
        hlokit.parse("""HloModule m
        ENTRY e { a = f32[4,4] parameter(0)
          ROOT r = (f32[4,4], f32[4]) custom-call(a), custom_call_target="Eigh",
            backend_config="1,1,100,1e-6" }""")
    )
    assert (found.uncounted, found.trip_counts, found.flops) == ({"Eigh": 1}, {}, 0)


def test_a_scan_of_nothing_is_the_verifiers_to_explain():
    module = hlokit.parse("""HloModule m
        f { ROOT x = f32[] parameter(0) }
        ENTRY e { ROOT s = () scan(), dimensions={0}, num_carries=0, to_apply=f }""")
    with pytest.raises(hlokit.VerifyError):
        stats(module)


def test_the_ranking_goes_by_estimated_time():
    """The fusion has all of the arithmetic, and takes a few microseconds."""
    text = """f { p = f32[262144] parameter(0)  ROOT n = f32[262144] negate(p) }
    ENTRY e { x = f32[262144] parameter(0)  y = f32[8192,8192] parameter(1)
      small = f32[262144] fusion(x), kind=kLoop, calls=f
      a = f32[8192,8192] copy(y)  b = f32[8192,8192] copy(a)
      d = f32[8192,8192] dot(b, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      ROOT t = tuple(small, d) }"""
    assert [each.name for each in stats(hlokit.parse(text)).costliest] == ["d", "a", "b", "small"]
    no_product = stats(hlokit.parse(text.replace("dot(b, b),", "copy(b) //")))
    assert no_product.costliest[-1].name == "small"


@pytest.mark.parametrize("shardy", [True, False])
@pytest.mark.parametrize("rows", [("a", "b"), "a", None])
def test_a_shard_maps_body_counts_for_the_whole_arrays(shardy, rows):
    jax = pytest.importorskip("jax")
    spec, auto = jax.sharding.PartitionSpec, (jax.sharding.AxisType.Auto,) * 2
    mesh = jax.sharding.AbstractMesh((2, 4), ("a", "b"), axis_types=auto)
    mapped = jax.shard_map(
        jax.numpy.matmul, mesh=mesh, in_specs=(spec(rows), spec()), out_specs=spec(rows)
    )

    def f(x, w):
        with jax.named_scope("auto"):
            y = x @ w
        with jax.named_scope("manual"):
            return mapped(y, w)

    x = jax.ShapeDtypeStruct((64, 64), "float32", sharding=jax.NamedSharding(mesh, spec()))
    before = jax.config.jax_use_shardy_partitioner
    jax.config.update("jax_use_shardy_partitioner", shardy)
    try:
        found = stats(jax.jit(f).trace(x, x).lower(lowering_platforms=("cpu",)))
    finally:
        jax.config.update("jax_use_shardy_partitioner", before)
    scopes = found.by_scope()
    assert scopes["auto"].flops == scopes["manual"].flops == found.flops // 2 == 2 * 64**3
    assert found.peak_memory == 4 * 64 * 64 * 4


@pytest.mark.filterwarnings("ignore:.*excerpt")
def test_a_query_leaves_an_excerpt_as_it_is(monkeypatch):
    module = hlokit.parse("r = f32[8] fusion(f32[8] x), kind=kLoop, calls=gone", lenient=True)
    changed = []
    monkeypatch.setattr(hlokit.Instruction, "__setattr__", lambda *given: changed.append(given))
    assert (stats(module).bytes_moved, stats(module).uncounted, changed) == (64, {"fusion": 1}, [])


def test_our_own_fault_is_not_blamed_on_the_module(monkeypatch):
    monkeypatch.setattr("hlokit.analysis.cost_model.bytes_moved", lambda each: {}["ours"])
    with pytest.raises(KeyError, match="ours"):
        stats(hlokit.parse(TEXT))
