"""The module: computations, one of them the entry, and the attributes of the whole."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from hlokit.errors import EditError, suggestion
from hlokit.ir.buffer_assignment import KeptAssignment
from hlokit.ir.coercion import as_attribute
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import StackFrameIndex
from hlokit.ir.names import Names
from hlokit.ir.op import Attribute, Kind
from hlokit.ir.source import SourceText

MODULE_ATTRIBUTES = {
    attribute.name: attribute
    for attribute in (
        Attribute("is_scheduled", Kind.BOOL, "schedule", False),
        Attribute("input_output_alias", Kind.ALIASES, "input_output_alias", ()),
        Attribute("buffer_donor", Kind.BUFFER_DONORS, "buffer_donor", ()),
        Attribute("alias_passthrough_params", Kind.BOOL, "", False),
        # Unset, it follows the entry computation's own shapes.
        Attribute("entry_computation_layout", Kind.PROGRAM_SHAPE, "host_program_shape", None),
        Attribute("allow_spmd_sharding_propagation_to_parameters", Kind.BOOLS, "", (False,)),
        Attribute("allow_spmd_sharding_propagation_to_output", Kind.BOOLS, "", (False,)),
        Attribute("replica_count", Kind.INT, "", 1),
        Attribute("num_partitions", Kind.INT, "", 1),
        Attribute("frontend_attributes", Kind.STRING_MAP, "frontend_attributes", ()),
        Attribute("backend_config", Kind.BACKEND_CONFIG, "backend_config", ""),
        Attribute("origin_recovery_table", Kind.TEXT, "original_value_recovery_table", None),
        Attribute("debug_attributes", Kind.TEXT, "debug_attributes", None),
        # The partitioner moves the entry's shardings here. Text has no place for them.
        Attribute("spmd_parameters_shardings", Kind.SHARDINGS, "spmd_parameters_shardings", ()),
        Attribute("spmd_output_sharding", Kind.SHARDING, "spmd_output_sharding", None),
        Attribute("unknown_attributes", Kind.STRING_MAP, "", ()),
    )
}
ONLY_IN_PROTOS = ("spmd_parameters_shardings", "spmd_output_sharding")
OUTPUT_PATHS = "hlokit.output_paths"  # the frontend attribute that names the result's arrays


class Module:
    """A whole HLO program: its computations, one of which is the entry, and its header.

    `module["num_partitions"]` is an attribute of the header, or its default.

    The constructor takes computations as they are, and checks nothing.
    """

    def __init__(
        self,
        name: str = "module",
        computations: Iterable[Computation] = (),
        entry: Computation | None = None,
        *,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.stack_frames = StackFrameIndex()
        self.source = SourceText()
        self.position: int | None = None
        self.proto_fields = b""  # what its proto held that the IR has no place for
        self._assignment: KeptAssignment | None = None
        self._computations = dict.fromkeys(computations)
        self._entry = entry
        self._attributes = dict(attributes or {})
        self._names: Names | None = None
        self._computation_names: Names | None = None
        for computation in self._computations:
            computation._parent = self

    @property
    def computations(self) -> tuple[Computation, ...]:
        """All of its computations, in their listed order."""
        return tuple(self._computations)

    @property
    def entry(self) -> Computation:
        """The computation that a run starts in: the last one, unless another was set."""
        if self._entry is not None:
            return self._entry
        if not self._computations:
            raise EditError(f"module '{self.name}' has no computations")
        return next(reversed(self._computations))

    @property
    def attributes(self) -> Mapping[str, Any]:
        """The header's attributes that are set, by name. Defaults are left out."""
        return MappingProxyType(self._attributes)

    def __getitem__(self, name: str) -> Any:
        return self._attributes.get(name, MODULE_ATTRIBUTES[name].default)

    __iter__ = None  # or __getitem__ would make a module look like a sequence

    def __setitem__(self, name: str, value: Any) -> None:
        """Sets an attribute; None unsets it."""
        if name not in MODULE_ATTRIBUTES:
            hint = suggestion(name, MODULE_ATTRIBUTES)
            raise EditError(f"a module has no attribute '{name}'{hint}")
        if value is None:
            self._attributes.pop(name, None)
        else:
            self._attributes[name] = as_attribute(MODULE_ATTRIBUTES[name], value)

    def instructions(self) -> Iterator[Instruction]:
        """The instructions of every computation. The module may be edited during the loop."""
        for computation in self.computations:
            if computation._parent is self:
                yield from computation

    def computation(self, name: str) -> Computation:
        """The computation called `name`. It is an error if there is none."""
        for computation in self._computations:
            if computation.name == name.removeprefix("%"):
                return computation
        hint = suggestion(name, [each.name for each in self._computations])
        raise EditError(f"module '{self.name}' has no computation '{name}'{hint}")

    def instruction(self, name: str) -> Instruction:
        """The instruction called `name`, or `computation/name` where several have that name."""
        scope, _, bare = name.replace("%", "").rpartition("/")
        candidates = list(self.computation(scope) if scope else self.instructions())
        found = [each for each in candidates if each.name == bare]
        if len(found) > 1:
            example = f"{found[-1]._owner().name}/{bare}"
            raise EditError(f"{len(found)} instructions are called '{bare}': write '{example}'")
        if not found:
            hint = suggestion(bare, [each.name for each in candidates])
            raise EditError(f"module '{self.name}' has no instruction '{name}'{hint}")
        return found[0]

    def post_order(self) -> list[Computation]:
        """Every computation after those that it calls, and otherwise as listed."""
        return post_order(self._computations, lambda computation: computation.callees)

    def reachable(self) -> list[Computation]:
        """The entry and all that it calls, callees first."""
        return post_order([self.entry], lambda computation: computation.callees)

    def call_graph(self) -> dict[Computation, list[Instruction]]:
        """For each computation the instructions that call it, once for each time they name it."""
        callers: dict[Computation, list[Instruction]] = {each: [] for each in self._computations}
        for instruction in self.instructions():
            for called in instruction.called_computations:
                callers.setdefault(called, []).append(instruction)
        return callers

    def effectful_instructions(self) -> set[Instruction]:
        """The instructions that have a side effect, or call a computation that has one."""
        found: set[Instruction] = set()
        effectful: set[Computation] = set()
        for computation in self.post_order():
            for each in computation._instructions:
                if each.has_side_effect or not effectful.isdisjoint(each.called_computations):
                    found.add(each)
                    effectful.add(computation)
        return found

    def add_computation(self, computation: Computation, *, entry: bool = False) -> Computation:
        """Adds a computation that is in no module. Names that are taken are changed."""
        if computation._parent is not None:
            raise EditError(f"'{computation.name}' is already in '{computation._parent.name}'")
        if self._computation_names is None:
            self._computation_names = Names(each.name for each in self._computations)
        computation.name = self._computation_names.claim(computation.name)
        names = self._name_pool()
        for instruction in computation._instructions:
            instruction.name = names.claim(instruction.name)
        computation._parent, computation._names = self, None
        self._computations[computation] = None
        if entry:
            self.set_entry(computation)
        return computation

    def remove_computations(self, *computations: Computation) -> None:
        """Removes computations that no other calls. One call costs one walk of the module."""
        going = dict.fromkeys(computations)
        callers = self.call_graph()
        for computation in going:
            self._require(computation)
            if computation is self.entry:
                raise EditError(f"'{computation.name}' is the entry computation")
            for caller in callers[computation]:
                if caller._parent not in going:
                    raise EditError(f"'{computation.name}' is still called by '{caller.name}'")
        for computation in going:
            del self._computations[computation]
            computation._parent = None

    def set_entry(self, computation: Computation) -> None:
        """Makes one of the module's computations its entry."""
        self._require(computation)
        if self._entry not in (None, computation):
            self.forget_signature()
        self._entry = computation

    def forget_signature(self) -> None:
        """Drops what the header says about the entry's parameters and result, once they change."""
        for name in MODULE_ATTRIBUTES:
            if name.startswith(("input_output", "buffer_donor", "entry_", "allow_spmd", "spmd_")):
                self[name] = None
        kept = [each for each in self["frontend_attributes"] if each[0] != OUTPUT_PATHS]
        self["frontend_attributes"] = kept or None

    def clone(self) -> Module:
        """A deep copy, which can be edited without changing this module."""
        return copy.copy(self)  # through `__reduce__`, which rebuilds every part

    def _require(self, computation: Computation) -> None:
        if computation not in self._computations:
            raise EditError(f"'{computation.name}' is not in module '{self.name}'")

    def _name_pool(self) -> Names:
        if self._names is None:
            listed = (each._instructions for each in self._computations)
            self._names = Names(each.name for instructions in listed for each in instructions)
        return self._names

    def __deepcopy__(self, memo: dict[int, Any]) -> Module:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        from hlokit.ir.copying import reduce_module

        return reduce_module(self)

    def __str__(self) -> str:
        from hlokit.formats.text.printer import to_text

        return to_text(self)

    def _repr_html_(self) -> str:
        from hlokit.formats.text.printer import describe_as_html

        return describe_as_html(self)

    def __repr__(self) -> str:
        count = sum(map(len, self._computations))
        return f"<Module {self.name}, {len(self._computations)} computations, {count} instructions>"


def set_output_paths(module: Module, paths: Sequence[str | None]) -> None:
    others = [each for each in module["frontend_attributes"] if each[0] != OUTPUT_PATHS]
    stated = [(OUTPUT_PATHS, json.dumps(list(paths)))] if any(paths) else []
    if stated or len(others) < len(module["frontend_attributes"]):
        module["frontend_attributes"] = sorted([*others, *stated]) or None
