"""Parse, print, verify, replay, edit and debug XLA's HLO.

Each name is imported on first use, so that a program pays only for what it touches.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hlokit._api import *  # noqa: F403

_HOMES = {
    "errors": "EditError HloError HloWarning ParseError RunError RunTimeoutError VerifyError "
    "XlaCrashError",
    "ir.computation": "Computation",
    "ir.element_type": "ElementType",
    "ir.equality": "structurally_equal",
    "ir.instruction": "Instruction",
    "ir.literal": "Literal",
    "ir.matching": "Pattern",
    "ir.module": "Module",
    "ir.shape": "Layout Shape",
    "ir.snapshot": "Snapshot",
    "ir.value": "TOKEN",
    "ops.builder": "Builder",
    "verifier": "verify",
    "formats.text.parser": "parse parse_shape",
    "formats.text.print_options": "PrintOptions",
    "formats.text.printer": "to_text",
    "formats.proto.modules": "from_proto to_proto",
    "formats.loading": "load load_snapshot",
    "formats.saving": "save",
    "kernels.custom_calls.registry": "register_custom_call",
    "backends.interface": "Backend Observer RunOptions",
    "backends.builtin.backend": "BuiltinBackend",
    "backends.xla.backend": "XlaBackend",
    "backends.xla.jax_hook": "register_jax_pass",
    "replay.running": "compile run run_devices",
    "replay.fake_data": "fake_arguments",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'hlokit' has no attribute '{name}'")
    value = globals()[name] = getattr(importlib.import_module(f"hlokit.{_HOME_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
