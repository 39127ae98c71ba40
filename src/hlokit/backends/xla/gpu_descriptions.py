"""What XLA's compiler must be told of an NVIDIA GPU, from NVIDIA's tables."""

from __future__ import annotations

from typing import NamedTuple

from hlokit.analysis.chips import Chip


class _Gpu(NamedTuple):
    title: str
    capability: int  # its major version
    multiprocessors: int
    float_units: int  # of each multiprocessor
    shared_kib: int  # of each multiprocessor; a block can have all but 1 KiB
    gigahertz: float
    links: int


GPUS = {
    "a100-40gb": _Gpu("NVIDIA A100-SXM4-40GB", 8, 108, 64, 164, 1.41, 12),
    "a100": _Gpu("NVIDIA A100-SXM4-80GB", 8, 108, 64, 164, 1.41, 12),
    "h100": _Gpu("NVIDIA H100 80GB HBM3", 9, 132, 128, 228, 1.98, 18),
    "h200": _Gpu("NVIDIA H200", 9, 132, 128, 228, 1.98, 18),
    "b200": _Gpu("NVIDIA B200", 10, 148, 128, 228, 1.965, 18),
}
# CUDA's limits, which are the same on all of these.
_LIMITS = {
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "max_blocks_per_multiprocessor": 32,
    "registers_per_block_limit": 1 << 16,
    "registers_per_core_limit": 1 << 16,
    "shared_memory_per_block": 48 << 10,
    "reserved_shared_memory_per_block": 1 << 10,
    **{f"thread_dim_limit_{axis}": n for axis, n in zip("xyz", (1024, 1024, 64))},
    **{f"block_dim_limit_{axis}": n for axis, n in zip("xyz", (2**31 - 1, 65535, 65535))},
}
# The compiler chooses kernels by these. They are the oldest that have all of these chips' own.
_CUDA, _CUDNN = "12.8.0", (9, 10)


def target_config(chip: Chip) -> str:
    """As a text proto."""
    gpu = GPUS[chip.name]
    features = "ACCELERATED_FEATURES" if gpu.capability > 8 else "NONE"
    fields = {
        **_LIMITS,
        "name": f'"{gpu.title}"',
        "core_count": gpu.multiprocessors,
        "fpus_per_core": gpu.float_units,
        "clock_rate_ghz": gpu.gigahertz,
        "shared_memory_per_core": gpu.shared_kib << 10,
        "shared_memory_per_block_optin": (gpu.shared_kib - 1) << 10,
        "device_memory_size": chip.memory,
        "memory_bandwidth": int(chip.bandwidth),
        "l2_cache_size": chip.cache,
        "cuda_compute_capability": f"{{ major: {gpu.capability} feature_extension: {features} }}",
        "device_interconnect_info": f"{{ active_links: {gpu.links} }}",
        **{f"{e}_version": f'"{_CUDA}"' for e in ("driver", "runtime", "compile_time_toolkit")},
        "dnn_version": f'"{_CUDNN[0]}.{_CUDNN[1]}.0"',
    }
    device = " ".join(f"{name}: {value}" for name, value in fields.items())
    return (
        f'platform_name: "CUDA" device_description_str: "{gpu.title}" '
        f"dnn_version_info {{ major: {_CUDNN[0]} minor: {_CUDNN[1]} }} "
        f"gpu_device_info {{ {device} }}"
    )
