"""What the caller tells the worker."""

from __future__ import annotations

import ipaddress
from typing import NamedTuple


class Cluster(NamedTuple):
    coordinator: str
    num_processes: int
    process_id: int
    timeout: float

    @property
    def is_loopback(self) -> bool:
        host = self.coordinator.rpartition(":")[0].strip("[]")
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"


class Setup(NamedTuple):
    """What XLA fixes as it starts. Executables with the same setup share a worker."""

    platform: str
    flags: str
    threads: int | None
    local_devices: int
    cluster: Cluster | None
    folder: str  # that relative paths in the flags start from
    python: str | None = None  # the interpreter of another environment


class Job(NamedTuple):
    """One thing to compile. Its modules take and give flat lists of static arrays."""

    module: bytes  # an HloModuleProto, which goes through XLA's passes
    finished: bytes | None  # one that takes its place after them
    replicas: int
    partitions: int
    is_whole: bool  # XLA partitions it, and arguments and results are whole arrays
    uses_shardy: bool
    open_parameters: tuple[bool, ...]  # whose shardings the partitioner may choose
    open_outputs: tuple[bool, ...]
    optimize_hlo: bool
    optimize_code: bool
    max_memory: int | None
    callbacks: tuple[bool, ...] = ()  # for each, whether the caller answers it, or it does nothing
    compiler_options: tuple[tuple[str, bool | int | str], ...] = ()
