import pickle
import subprocess
import sys

import numpy as np
import pytest

import hlokit
from support import sharded_programs
from support.devices import module_of

# As JAX 0.4 writes it: the body is in line, and shares a constant with the rest.
IN_LINE = """x = s32[4] parameter(0)
    ten = s32[] constant(10)
    tiled = s32[4] custom-call(x), custom_call_target="Sharding", sharding={devices=[2]1,0}
    shard = s32[2] custom-call(tiled), custom_call_target="SPMDFullToShardShape", sharding={manual}
    tens = s32[2] broadcast(ten), dimensions={}
    scaled = s32[2] multiply(shard, tens)
    total = s32[2] all-reduce(scaled), channel_id=1, replica_groups={{0,1}},
        use_global_device_ids=true, to_apply=add
    mixed = s32[2] add(total, shard)
    whole = s32[4] custom-call(mixed), custom_call_target="SPMDShardToFullShape",
        sharding={devices=[2]0,1}
    more = s32[4] broadcast(ten), dimensions={}
    ROOT result = s32[4] add(whole, more)"""
X = np.array([1, 2, 3, 4], np.int32)


def test_a_manual_computation_written_in_line():
    assert hlokit.run(module_of(IN_LINE), X).tolist() == [53, 74, 51, 72]


def test_shardy_with_named_shardings_on_the_instructions():
    rows, columns = (f"{{mesh['a'=2], [{axes}]}}" for axes in ("{'a'}, {}", "{}, {'a'}"))
    module = module_of(f"""x = s32[2,2] parameter(0)
        tiled = s32[2,2] custom-call(x), custom_call_target="Sharding", sharding={rows}
        shard = s32[1,2] custom-call(tiled), custom_call_target="xla.sdy.GlobalToLocalShape"
        ROOT whole = (s32[2,2], s32[1,4]) custom-call(shard, shard),
            custom_call_target="xla.sdy.LocalToGlobalShape", sharding={{{rows}, {columns}}}""")
    results = hlokit.run(module, X.reshape(2, 2))
    assert [each.tolist() for each in results] == [[[1, 2], [3, 4]], [[1, 2, 3, 4]]]


def test_only_the_manual_computation_runs_on_every_device():
    seen = []
    options = hlokit.RunOptions(observer=lambda each, _, result: seen.append((each.name, result)))
    hlokit.run(module_of(IN_LINE), X, options=options)
    shown = {name: [r.tolist() for n, r in seen if n == name] for name in ("shard", "whole", "x")}
    assert shown == {"shard": [[3, 4], [1, 2]], "whole": [[43, 64, 41, 62]], "x": [[1, 2, 3, 4]]}


def test_whole_arguments_on_every_device():
    results = hlokit.run_devices(module_of(IN_LINE), [[X], [X]], partitions=2)
    assert [each.tolist() for each in results] == [[53, 74, 51, 72]] * 2


def test_a_result_that_stays_in_shards_needs_all_devices():
    module = module_of(IN_LINE.split("    whole =")[0])
    with pytest.raises(hlokit.RunError, match="sharded over 2 partitions, but the run has 1"):
        hlokit.run(module, X)


def test_a_sharding_that_does_not_give_the_shards_is_an_error():
    with pytest.raises(hlokit.RunError, match=r"'shard': its sharding does not cut s32\[4\]"):
        hlokit.run(module_of(IN_LINE.replace("{devices=[2]1,0}", "{replicated}")), X)


def shardy(entering, leaving, result, mesh="@mesh"):
    def marker(target, direction, axes):
        return (
            f'custom_call_target="xla.sdy.{target}Shape", frontend_attributes={{'
            f'xla.sdy.{direction}_shardings="#sdy.sharding_per_value<[<{mesh}, {axes}>]>",'
            r'xla.sdy.manual_axes="#sdy<manual_axes{\"x\"}>"}'
        )

    body = f"""x = s32[4] parameter(0)
        shard = s32[2] custom-call(x), {marker("GlobalToLocal", "in", entering)}
        id = u32[] partition-id()\n signed = s32[] convert(id)
        ids = s32[2] broadcast(signed), dimensions={{}}\n product = s32[2] multiply(shard, ids)
        ROOT whole = {result} custom-call(product), {marker("LocalToGlobal", "out", leaving)}"""
    meshes = '{mesh = #sdy.mesh<["x"=2], device_ids=[1, 0]>}'
    return module_of(body, header=f", frontend_attributes={{xla.sdy.meshes={meshes}}}")


ALONG_X = r"[{\"x\"}]"


def test_shardy_follows_the_device_ids_of_a_mesh():
    assert hlokit.run(shardy(ALONG_X, ALONG_X, "s32[4]"), X).tolist() == [1, 2, 0, 0]


def test_shardy_with_a_mesh_written_in_place():
    module = shardy(ALONG_X, ALONG_X, "s32[4]", r"mesh<[\"x\"=2]>")
    assert hlokit.run(module, X).tolist() == [0, 0, 3, 4]


def test_an_unreduced_result_is_the_sum_of_its_shards():
    module = shardy(ALONG_X, r"[{}], unreduced={\"x\"}", "s32[2]", r"mesh<[\"x\"=2]>")
    assert hlokit.run(module, X).tolist() == [3, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((ALONG_X, "s32[4]", "@other"), "no mesh @other"), ((r"[{\"y\"}]", "s32[4]"), 'axis "y"')],
)
def test_a_shardy_name_that_is_missing_is_an_error(arguments, message):
    with pytest.raises(hlokit.VerifyError, match=message):
        hlokit.run(shardy(ALONG_X, *arguments), X)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    pytest.importorskip("jax")
    path = tmp_path_factory.mktemp("sharded") / "records.pickle"
    subprocess.run([sys.executable, sharded_programs.__file__, path], check=True)
    return pickle.loads(path.read_bytes())


def assert_close(actual, expected):
    for got, wanted in zip(
        actual if isinstance(actual, tuple) else [actual], expected, strict=True
    ):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("spelling", ["gspmd", "shardy"])
def test_jax_programs_on_whole_arrays(records, spelling):
    for record in records.values():
        result = hlokit.run(hlokit.parse(record[spelling]), *record["arguments"])
        assert_close(result, record["results"])


def test_jax_programs_after_partitioning(records):
    for record in records.values():
        module = hlokit.from_proto(record["proto"])
        arguments = hlokit.split_arguments(module, record["arguments"])
        results = hlokit.run_devices(module, arguments)
        for result, expected in zip(results, record["device_results"], strict=True):
            assert_close(result, expected)
        assert_close(hlokit.join_results(module, results), record["results"])


@pytest.mark.parametrize("spelling", ["gspmd", "shardy"])
def test_precision_follows_each_device(records, spelling):
    for name, record in records.items():
        module, arguments = hlokit.parse(record[spelling]), record["arguments"]
        if name == "nested":
            with pytest.raises(hlokit.HloError, match="inside another"):
                hlokit.debug.precision(module, *arguments)
            continue
        report = hlokit.debug.precision(module, *arguments, by="instruction")
        # A shadow from the wrong device would be off by its whole size.
        worst = max((each.error_out for each in report.scopes), default=0)
        assert worst < (1e-2 if name == "collectives" else 1e-4), name
        assert worst >= max(each.error for each in report.outputs) / 4, name


def test_a_changed_argument_is_found_across_partitioning(records):
    for name, record in records.items():
        first, *others = record["arguments"]
        whole = hlokit.Snapshot(hlokit.parse(record["shardy"]), (first + 1, *others))
        parts = hlokit.Snapshot(
            hlokit.from_proto(record["proto"]), device_arguments=record["device_arguments"]
        )
        assert hlokit.debug.diverge(whole, parts).first, name
        assert hlokit.debug.diverge(whole, parts.module).first is None, name
