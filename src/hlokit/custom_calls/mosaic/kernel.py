"""What a `tpu_custom_call` holds: the kernel's function, its grid, and a block of each operand."""

from __future__ import annotations

import base64
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from hlokit.custom_calls.config import Config, read_config
from hlokit.custom_calls.mosaic.attributes import integer_lists, keyword
from hlokit.custom_calls.mosaic.bytecode import read_module
from hlokit.custom_calls.mosaic.code import Location, Operation, Value, drop_unused


class Window(NamedTuple):
    """An input or an output of the kernel, as its `BlockSpec` cuts it."""

    ref: Value  # whose type is a block's
    index_map: Operation | None = None  # None for the whole array
    padding: Sequence[tuple[int, int]] | None = None  # where the map counts elements, not blocks
    buffers: int = 1
    is_read_back: bool = False  # an output, whenever the grid comes to its block


class Kernel(NamedTuple):
    """The call's operands are the grid's negative bounds, the scalars, and then the inputs."""

    name: str | None
    function: Operation
    grid: tuple[int, ...]
    indices: list[Value]
    scalars: list[Value]
    windows: list[Window]  # the inputs, then the outputs
    scratch: list[Value]
    settings: Config

    @property
    def first_input(self) -> int:
        """Its number among the call's operands."""
        return sum(bound < 0 for bound in self.grid) + len(self.scalars)

    @property
    def core_count(self) -> int:
        """Of the chip's cores that share the grid out."""
        kinds = map(keyword, self.function.attributes.get("dimension_semantics", ()))
        return math.prod(n for n, kind in zip(self.grid, kinds) if kind == "core_parallel")

    @property
    def is_for_sparse_core(self) -> bool:
        return _is_for_sparse_core(self.function)


@functools.lru_cache(maxsize=32)  # the layers of a model share theirs
def read_kernel(backend_config: str) -> Kernel:
    """Raises what `checking` reports."""
    settings = read_config(backend_config or "{}").get("custom_call_config")
    if not isinstance(settings, Config) or not isinstance(settings.get("body"), str):
        raise NotImplementedError("the module does not hold its code")
    module = read_module(base64.b64decode(settings["body"]), _locations(settings))
    drop_unused(module)
    functions = {
        each["sym_name"]: each for each in module.regions[0].operations if each.name == "func.func"
    }
    # The others only map indices.
    mains = [each for each in functions.values() if "dimension_semantics" in each.attributes]
    main = max(mains or [functions["main"]], key=_is_for_sparse_core)
    names = (main["sym_name"], module.attributes.get("sym_name"))
    name = next((each for each in names if isinstance(each, str) and each != "main"), None)
    grid = tuple(map(int, main.attributes.get("iteration_bounds", ())))
    arguments = main.regions[0].arguments
    first = len(grid) + main.attributes.get("scalar_prefetch", 0)
    end = len(arguments) - main.attributes.get("scratch_operands", 0)
    if not len(grid) <= first <= end <= len(arguments):
        raise ValueError("its function has too few arguments")
    refs = arguments[first:end]
    specs = main.attributes.get("window_params") or [{}] * len(refs)
    if len(specs) != len(refs):
        raise ValueError(f"it has {len(specs)} block specs for {len(refs)} arrays")
    windows = [_window(ref, spec, functions) for ref, spec in zip(refs, specs)]
    indices, scalars = arguments[: len(grid)], arguments[len(grid) : first]
    return Kernel(name, main, grid, indices, scalars, windows, arguments[end:], settings)


def _locations(settings: Config) -> list[Location]:
    """Newer versions of JAX keep them apart from the code."""
    if "debug_locations" not in settings:
        return []
    listed = read_module(base64.b64decode(settings["debug_locations"]))["tpu.locs"]
    return [each if isinstance(each, Location) else Location() for each in listed]


def _is_for_sparse_core(function: Operation) -> bool:
    return keyword(function.attributes.get("tpu.core_type", "")).startswith("sc")


def _window(ref: Value, spec: dict[str, str], functions: dict[str, Operation]) -> Window:
    if "window_bounds" not in spec:
        return Window(ref)
    padding = None
    if "element_window" in (kind := spec.get("window_kind", "")):
        padding = list(zip(*integer_lists(kind), strict=True))
    is_single = keyword(spec.get("pipeline_mode", "")) == "synchronous"
    is_read_back = keyword(spec.get("revisit_mode", "")) == "any"
    index_map = functions[spec["transform_indices"]]
    return Window(ref, index_map, padding, 1 if is_single else 2, is_read_back)
