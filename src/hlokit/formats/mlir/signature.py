"""What JAX asks of arguments and results: donation, a layout, the host's memory, a sharding.

In StableHLO these are attributes of `main`, and in HLO they are in the header. jaxlib's
conversions leave them behind, because its compiler reads them from the StableHLO.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from hlokit.errors import ParseError
from hlokit.formats.text.parser import parse_shape
from hlokit.ir.module import Module
from hlokit.ir.shape import Layout, ProgramShape, Shape
from hlokit.ir.shardy import uses_shardy

DONOR, LAYOUT, MEMORY = "jax.buffer_donor", "mhlo.layout_mode", "mhlo.memory_kind"
SHARDING = "mhlo.sharding"
_HOST_SPACE, _HOST_KIND = 5, "pinned_host"
_ORDER = re.compile(r"\{[\d,]*(?::.*)?\}")

Attributes = dict[str, str | bool | None]  # None removes one


class Requests(NamedTuple):
    """One entry for each array or token, with tuples spread."""

    arguments: tuple[Attributes, ...] = ()
    results: tuple[Attributes, ...] = ()


def requests_of(module: Module) -> Requests:
    """Tiles are one chip's own choice, and so is a result's layout that only follows the root's."""
    own = module.entry.program_shape
    parameters, result = module["entry_computation_layout"] or own
    donors = {(each.number, *each.input_index) for each in module["buffer_donor"]}
    arguments = (
        _asked(leaf, None) | ({DONOR: True} if at in donors else {})
        for at, leaf in Shape.tuple_of(parameters).leaves()
    )
    results = (
        _asked(leaf, None if module["is_scheduled"] else made.layout)
        for (_, leaf), (_, made) in zip(result.leaves(), own.result.leaves())
    )
    # A root's sharding has an entry for every result, even one that is left to the partitioner.
    flags = itertools.cycle(module["allow_spmd_sharding_propagation_to_output"])
    freed = (each | ({SHARDING: None} if is_open else {}) for each, is_open in zip(results, flags))
    return Requests(tuple(arguments), tuple(freed))


def _asked(shape: Shape, unasked: Layout | None) -> Attributes:
    found: Attributes = {}
    if layout := shape.layout:
        if layout.memory_space == _HOST_SPACE:
            found[MEMORY] = _HOST_KIND
        usual = (each.minor_to_major for each in (Layout.default(shape.rank), unasked) if each)
        if not layout.tiles and layout.minor_to_major not in usual:
            found[LAYOUT] = f"{{{','.join(map(str, layout.minor_to_major))}}}"
    return found


def grant(module: Module, requests: Requests) -> None:
    """Writes them into the header of a module that was just converted."""
    if module["num_partitions"] > 1 and not uses_shardy(module):
        for side, stated in zip(("parameters", "output"), requests):
            is_open = tuple(SHARDING not in each for each in stated)
            module[f"allow_spmd_sharding_propagation_to_{side}"] = is_open if any(is_open) else None
    asked = (*requests.arguments, *requests.results)
    if not any(LAYOUT in each or each.get(MEMORY) == _HOST_KIND for each in asked):
        return
    root = module.entry.root
    root.shape = root.shape.map_arrays(lambda each: each.with_layout(Layout.default(each.rank)))
    arguments, results = iter(requests.arguments), iter(requests.results)
    parameters = tuple(_granted(each.shape, arguments) for each in module.entry.parameters)
    module["entry_computation_layout"] = ProgramShape(parameters, _granted(root.shape, results))


def _granted(shape: Shape, remaining: Iterator[Attributes]) -> Shape:
    if shape.is_tuple:
        return Shape.tuple_of([_granted(each, remaining) for each in shape.tuple_shapes])
    asked = next(remaining, {})
    if (layout := shape.layout) is None:
        return shape
    if _ORDER.fullmatch(mode := str(asked.get(LAYOUT))):
        try:
            layout = parse_shape(f"{shape.with_layout(None)}{mode}").layout or layout
        except ParseError:
            raise ParseError(f"the {LAYOUT} {mode} does not fit {shape.plain}") from None
    if asked.get(MEMORY) == _HOST_KIND:
        layout = layout._replace(memory_space=_HOST_SPACE)
    return shape.with_layout(layout)
