import numpy as np
import pytest

import hlokit
from hlokit.analysis.platforms import CPU, GPU, TPU, optimized_for, recorded_on, written_for


def module(header="", layout="", attributes=""):
    return hlokit.parse(
        f"HloModule m{header}\n"
        f"ENTRY e {{ x = f32[8]{layout} parameter(0)  ROOT y = f32[8] negate(x){attributes} }}"
    )


@pytest.mark.parametrize(
    ("signs", "platform"),
    [
        ({"layout": "{0:T(128)}"}, TPU),
        ({"header": ', frontend_attributes={fingerprint_before_lhs="0"}'}, GPU),
        ({"attributes": ', backend_config={"operation_queue_id":"0"}'}, GPU),
        ({"attributes": ', backend_config={"outer_dimension_partitions":[]}'}, CPU),
        ({}, None),
    ],
)
def test_the_signs_of_a_platform(signs, platform):
    early = module(**signs)
    assert written_for(early) is recorded_on(hlokit.Snapshot(early)) is platform
    assert optimized_for(early) is None
    early["is_scheduled"] = True
    assert optimized_for(early) is recorded_on(hlokit.Snapshot(early)) is (platform or CPU)


@pytest.mark.parametrize(("name", "platform"), [("CUDA", GPU), ("Host", CPU), ("other", None)])
@pytest.mark.parametrize("file", ["a.snapshot.pb", "a.pbtxt"])
def test_a_snapshots_own_word_wins_and_is_saved(tmp_path, name, platform, file):
    x = np.ones(8, np.float32)
    snapshot = hlokit.Snapshot(module(layout="{0:T(128)}"), (x,), -x, execution_platform=name)
    hlokit.save(snapshot, tmp_path / file)
    assert recorded_on(hlokit.load_snapshot(tmp_path / file)) is platform


@pytest.mark.parametrize("name", ["f8e4m3fn", "f16", "bf16", "f32", "c64"])
def test_the_cpu_flushes_what_its_record_says(name):
    pytest.importorskip("jax")
    import ml_dtypes

    element_type = hlokit.ElementType[name.upper()]
    tiny = np.full(1, ml_dtypes.finfo(element_type.dtype).smallest_subnormal, element_type.dtype)
    snapshot = hlokit.jax.capture(lambda x, y: x + y, tiny, tiny)
    assert recorded_on(snapshot) is CPU
    assert (snapshot.result[0] == 0) == CPU.flushes(element_type)
