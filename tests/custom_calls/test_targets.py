"""The targets that the installed JAX can write, against those that we know."""

import re
from pathlib import Path

import pytest

import hlokit
from hlokit.custom_calls.targets import Target, target_of

jax = pytest.importorskip("jax")

LEFT = {
    "a kernel of the user's": r"tpu_custom_call|mosaic_gpu_v2|.*triton.*",
    "other code of the user's": r"tf\.call_tf_function|thunky\..*",
    "gone once sizes are fixed": r"shape_assertion|stablehlo\.dynamic_.*",
    "an op after conversion": r"ragged_all_to_all",
    "async work that we do not run yet": r".*-(start|done)|xla\.async_.*",
}
WRITTEN = re.compile(
    r"""(?:\b(?:custom_call|ffi_lowering|ffi_call)\(|target_name ?= ?(?:ir.StringAttr.get\()?)"""
    r"""\s*["']([\w.$-]+)["']"""
)


def targets_of_jax() -> set[str]:
    from jax._src.export._export import _CUSTOM_CALL_TARGETS_GUARANTEED_STABLE
    from jaxlib import cpu_sparse, lapack

    registered = (each for module in (lapack, cpu_sparse) for each in module.registrations()["cpu"])
    files = (
        each for each in Path(jax.__file__).parent.rglob("*.py") if "test_util" not in str(each)
    )
    written = (name for file in files for name in WRITTEN.findall(file.read_text("utf-8")))
    return {*_CUSTOM_CALL_TARGETS_GUARANTEED_STABLE, *(each[0] for each in registered), *written}


def is_known(name: str) -> bool:
    call = hlokit.parse(f'c = () custom-call(), custom_call_target="{name}"').entry.root
    return target_of(call) != Target()


def test_each_target_is_known_or_left_for_a_reason():
    targets = targets_of_jax()
    assert {"Sharding", "lapack_sgetrf_ffi", "cpu_csr_sparse_dense_ffi"} <= targets
    unknown = (name for name in targets if not is_known(name))
    assert [name for name in unknown if not re.fullmatch("|".join(LEFT.values()), name)] == []
