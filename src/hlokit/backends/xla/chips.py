"""What XLA can compile for without having it, and what its compilers need to start."""

from __future__ import annotations

import importlib.util
import math
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from hlokit.analysis.chips import CHIPS, Chip, chip_named, chip_reported_as
from hlokit.analysis.platforms import TPU
from hlokit.backends.xla.gpu_descriptions import GPUS, target_config
from hlokit.errors import HloError
from hlokit.isolation import require_jaxlib

_TOPOLOGY = re.compile(r"(?i)[a-z][a-z0-9 ]*([:=])(\d+(?:x\d+)*)")
_GPU_PLATFORM = re.compile(r'platform_name\s*:\s*"(\w+)"')
_GPU_TITLE = re.compile(r'device_description_str\s*:\s*"([^"]*)"')
# Without these, libtpu asks a cloud's metadata server about the machine, and writes logs to /tmp.
_OFFLINE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",  # of this machine: the topology overrides it
    "TPU_LOG_DIR": "disabled",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",  # JAX turns it on where it sees a chip
    # Compiling opens no chip, so it neither waits for the job that has one, nor locks that out.
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}
_CHIPS_OF_A_HOST = (2, 2, 1)
# jaxlib aborts on finding one of these in XLA_FLAGS.
_LIBTPU_FLAG = re.compile(r"(?<!\S)--(?:xla_(?:tpu|jf|sc|mosaic)|megascale)_\S*")
_COMPILERS = {"tpu": ("libtpu",), "cuda": ("jax_cuda13_plugin", "jax_cuda12_plugin")}


class Destination(NamedTuple):
    platform: Literal["cpu", "tpu", "cuda"]
    description: str = ""  # a TPU's topology, or the text of a GPU's target config
    chip: Chip | None = None

    @staticmethod
    def named(target: str, devices: int = 1) -> Destination:
        if target == "cpu":
            return Destination("cpu")
        if _TOPOLOGY.fullmatch(target):
            return Destination("tpu", target, CHIPS.get(target.partition(":")[0].lower()))
        if not os.path.isfile(target):
            return Destination.of(_chip(target), devices)
        config = Path(target).read_text(errors="replace")
        if not (platform := _GPU_PLATFORM.search(config)):
            raise HloError("this is no GPU target config: it has no platform_name", file=target)
        if platform[1] != "CUDA":
            raise HloError(f"the GPU must be one for CUDA, not for {platform[1]}", file=target)
        title = _GPU_TITLE.search(config)
        return Destination("cuda", config, chip_reported_as(title[1]) if title else None)

    @staticmethod
    def of(chip: Chip, devices: int) -> Destination:
        if chip.platform is TPU:
            return Destination("tpu", _slice_for(chip, devices), chip)
        if chip.name not in GPUS:
            raise HloError(f"XLA cannot compile for {chip} without one")
        return Destination("cuda", target_config(chip), chip)

    def topology_options(self) -> dict[str, tuple[int, ...]]:
        """libtpu deals a topology such as v5e:1x1 out to hosts, and must be told of small ones."""
        match = _TOPOLOGY.fullmatch(self.description)
        if not match or match[1] == "=":
            return {}
        sizes = (*map(int, match[2].split("x")), 1, 1)
        bounds = tuple(map(min, sizes, _CHIPS_OF_A_HOST))
        return {} if bounds == _CHIPS_OF_A_HOST else {"chips_per_host_bounds": bounds}

    def require_compiler(self) -> None:
        """Looks for it without loading it."""
        packages = _COMPILERS.get(self.platform)
        if packages and not any(map(importlib.util.find_spec, packages)):
            chip, extra = ("TPU", "tpu") if self.platform == "tpu" else ("GPU", "cuda12")
            raise HloError(
                f"compiling for a {chip} needs its compiler, "
                f"on Linux with Python 3.12 or later: pip install 'jax[{extra}]>=0.12'"
            )
        require_jaxlib("compiling")


def _chip(target: str) -> Chip:
    try:
        return chip_named(target)
    except HloError:
        raise HloError(
            f"the target '{target}' is not cpu, a chip ({', '.join(CHIPS)}), a TPU topology such "
            "as v5e:2x2, or a GPU's target config file, which a dump folder has as "
            "*.gpu_target_config.pbtxt"
        ) from None


def _slice_for(chip: Chip, devices: int) -> str:
    """The topology of one host, doubled along its shortest side until it has enough devices."""
    sides = [2, 2] if chip.name.endswith("e") else [2, 2, 1]
    while math.prod(sides) * (2 if chip.name == "tpu7x" else 1) < devices:
        shortest, *others = sorted(sides)
        sides = sorted([2 * shortest, *others])
    return f"{chip}:{'x'.join(map(str, sides))}"


def environment(flags: str) -> dict[str, str]:
    """Of the worker. JAX opens no platform but the CPU, so a real chip is left alone."""
    flags = f"{os.environ.get('XLA_FLAGS', '')} {flags}".strip()
    own = " ".join([os.environ.get("LIBTPU_INIT_ARGS", ""), *_LIBTPU_FLAG.findall(flags)]).strip()
    shared = _LIBTPU_FLAG.sub("", flags).strip()
    return {**_OFFLINE, "JAX_PLATFORMS": "cpu", "XLA_FLAGS": shared, "LIBTPU_INIT_ARGS": own}
