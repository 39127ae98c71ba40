"""A module together with the data of one run of it."""

from __future__ import annotations

from hlokit.ir.module import Module
from hlokit.ir.value import Value


class Snapshot:
    """A module with the arguments and result of one run. Any that were not recorded are None.

    `device_arguments` holds the arguments of each device. Where there is only one device, they
    are also `arguments`. `execution_platform` names what computed the result, such as "cuda".
    """

    def __init__(
        self,
        module: Module,
        arguments: tuple[Value, ...] | None = None,
        result: Value = None,
        *,
        device_arguments: tuple[tuple[Value, ...], ...] | None = None,
        execution_platform: str = "",
    ) -> None:
        if arguments is None and device_arguments is not None and len(device_arguments) == 1:
            arguments = device_arguments[0]
        self.module = module
        self.arguments = arguments
        self.result = result
        self.device_arguments = device_arguments
        self.execution_platform = execution_platform
        self.proto_fields = b""  # what its proto held that the IR has no place for

    def __repr__(self) -> str:
        held = [
            name
            for name in ("arguments", "device_arguments", "result")
            if getattr(self, name) is not None
        ]
        return f"<Snapshot of {self.module.name}, with {' and '.join(held) or 'no data'}>"


def own_module(source: Module | Snapshot) -> Module:
    """For what edits in place. An edit to a module that was only just read would be lost."""
    if isinstance(source, Snapshot):
        return source.module
    if not isinstance(source, Module):
        raise TypeError(
            f"expected a module or a snapshot, to edit in place, not {type(source).__name__}: "
            "hlokit.load() gives a module"
        )
    return source
