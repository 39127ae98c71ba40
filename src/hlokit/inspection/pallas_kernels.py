"""The Pallas kernels of a module: their code, and the VMEM that they take."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from typing import NamedTuple

from hlokit.analysis.place import Place
from hlokit.custom_calls.functions import checking
from hlokit.custom_calls.kernel_names import kernel_name
from hlokit.custom_calls.mosaic import is_kernel
from hlokit.custom_calls.mosaic.kernel import read_kernel
from hlokit.custom_calls.mosaic.printing import kernel_text
from hlokit.custom_calls.mosaic.vmem import vmem_bytes
from hlokit.errors import HloError, printable
from hlokit.formats.sources import Source, as_module
from hlokit.formats.text.printer import to_text
from hlokit.ir.module import Module


class KernelMemory(NamedTuple):
    """The VMEM that a Pallas kernel's blocks and scratch take while it runs."""

    kernel: str
    place: Place
    vmem_bytes: int


def kernel_memory(module: Module) -> list[KernelMemory]:
    """The largest first. Calls of the same code are listed once."""
    found: dict[str, KernelMemory] = {}
    for call in filter(is_kernel, module.instructions()):
        with contextlib.suppress(HloError), checking(call):
            size = vmem_bytes(read_kernel(call["backend_config"]))
            row = KernelMemory(kernel_name(call) or call.name, Place(call), size)
            found.setdefault(call["backend_config"], row)
    return sorted(found.values(), key=lambda each: -each.vmem_bytes)


def show_kernels(module: Source, show: Callable[[Module], str] = to_text) -> str:
    """A module's text, with the code of its Pallas kernels in place of their base64.

    The code follows the module, which `show` turns into text. It is for people, and no reader
    takes it back. A kernel that cannot be read keeps its base64, and a comment says why.
    """
    copy = as_module(module).clone()
    numbers: dict[str, int] = {}
    comments = []
    for call in filter(is_kernel, copy.instructions()):
        try:
            with checking(call):
                text = kernel_text(read_kernel(call["backend_config"]), len(call.operands))
                config = json.loads(call["backend_config"])
                settings = config["custom_call_config"]
        except HloError as error:
            comments.append(f"\n// {printable(error.message)}\n")
            continue
        settings["body"] = f"kernel {numbers.setdefault(text, len(numbers) + 1)}, below"
        settings.pop("debug_locations", None)
        call["backend_config"] = json.dumps(config)
    listings = (f"\n// kernel {number}\n{text}\n" for text, number in numbers.items())
    return "".join([show(copy).rstrip("\n"), "\n", *comments, *listings])
