"""Where a value can come from, and where it can go, in either form of a TensorFlow program.

The answers err on the safe side: a value's origins are all that it could be on any run, and
whatever passes through an op that is not understood here has an `Unknown` among them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hlokit.tables.fields import FieldType


class Value(NamedTuple):
    """A result of an op, or a parameter of a function."""

    owner: Hashable
    number: int = 0


@dataclass(frozen=True)
class FileName:
    name: str
    is_asset: bool = False


@dataclass(frozen=True)
class Table:
    identity: Hashable
    key_type: FieldType | None  # None for a type that no text file can fill
    value_type: FieldType | None


@dataclass(frozen=True)
class Unknown:
    reason: str
    identity: Hashable = None


@dataclass(frozen=True)
class Variable:
    identity: Hashable
    initial: FileName | Unknown | None = None


Origin = FileName | Table | Variable | Unknown


@dataclass(frozen=True)
class Function:
    name: str
    parameters: Sequence[Value]
    returns: Sequence[Sequence[Value]]  # the operands of each way out


class Position(NamedTuple):
    """An op's place in a block that runs in order. Ops of a dataflow graph have none."""

    block: Hashable
    step: int


class _Access(NamedTuple):
    handle: Value
    value: Value
    position: Position | None


# Each op that fills a table from a text file, and the op that takes its place.
IMPORT_OPS = {
    "InitializeTableFromTextFileV2": "LookupTableImportV2",
    "InitializeTableFromTextFile": "LookupTableImport",
}
TABLE_OPS = ("HashTableV2", "HashTable", "AnonymousHashTable")
_COPY_OPS = ("Identity", "IdentityN", "Snapshot", "StopGradient", "EnsureShape", "Cast")
# How many operands of each call choose the callee. The rest are its arguments.
_CALL_OPS = {
    **dict.fromkeys(("call", "LegacyCall", "PartitionedCall", "StatefulPartitionedCall"), 0),
    **dict.fromkeys(("If", "StatelessIf", "Case", "StatelessCase"), 1),
}


class Flow:
    """Told each op and function, then `link`ed, it answers `origins` and `files_in_use`."""

    def __init__(self) -> None:
        self._sources: defaultdict[Value, list[Value | Origin]] = defaultdict(list)
        self._opaque: dict[Hashable, str] = {}
        self._escaping: list[Value] = []
        self._reads: list[_Access] = []
        self._writes: list[_Access] = []

    def feed(self, value: Value, source: Value | Origin) -> None:
        self._sources[value].append(source)

    def forward(self, sources: Iterable[Value], owner: Hashable) -> None:
        """Makes `sources` the results of `owner`."""
        for number, source in enumerate(sources):
            self.feed(Value(owner, number), source)

    def escape(self, values: Iterable[Value]) -> None:
        """Records that code which we cannot follow gets these values."""
        self._escaping += values

    def expose(self, function: Function, parameters: Iterable[Value], reason: str) -> None:
        """Records that code which we cannot follow calls `function`, choosing `parameters`."""
        for parameter in parameters:
            self.feed(parameter, Unknown(f"an argument of {function.name}, {reason}", parameter))
        for returned in function.returns:
            self.escape(returned)

    def add_op(
        self,
        op: Hashable,
        kind: str,
        operands: Sequence[Value],
        callees: Sequence[Function] = (),
        position: Position | None = None,
    ) -> None:
        """Any op but a constant, a table, a variable or an initializer. `kind` has no dialect."""
        if kind in _COPY_OPS:
            self.forward(operands, op)
        elif kind in _CALL_OPS and callees:
            for callee in callees:
                for parameter, argument in zip(callee.parameters, operands[_CALL_OPS[kind] :]):
                    self.feed(parameter, argument)
                for returned in callee.returns:
                    self.forward(returned, op)
        elif kind == "ReadVariableOp" and len(operands) == 1:
            self._reads.append(_Access(operands[0], Value(op), position))
        elif kind == "AssignVariableOp" and len(operands) == 2:
            self._writes.append(_Access(operands[0], operands[1], position))
        else:
            self._opaque[op] = f"the result of {kind}"
            if kind != "VarIsInitializedOp":
                self.escape(operands)
            for callee in callees:
                self.expose(callee, callee.parameters, f"which {kind} calls")

    def link(self) -> None:
        """Feeds each read of a variable from the writes that it could see."""
        escaped = set(self.origins(*self._escaping))
        writes: defaultdict[Origin, list[_Access]] = defaultdict(list)
        certain = set()
        for write in self._writes:
            variables = self.origins(write.handle)
            if len(variables) == 1:
                certain.add(write)
            for variable in variables:
                writes[variable].append(write)
                if variable in escaped or not isinstance(variable, Variable):
                    self.escape([write.value])
        for read, variables in [(read, self.origins(read.handle)) for read in self._reads]:
            for variable in variables:
                sources = _visible(variable, read.position, writes[variable], certain)
                if variable in escaped:
                    sources.append(Unknown("in a variable that other ops may change"))
                self._sources[read.value] += sources

    def origins(self, *values: Value) -> list[Origin]:
        found: dict[Origin, None] = {}
        seen: set[Value] = set()
        stack: list[Value | Origin] = list(values)
        while stack:
            source = stack.pop()
            if not isinstance(source, Value):
                found[source] = None
            elif source not in seen:
                seen.add(source)
                stack += self._sources.get(source, ())
                if reason := self._opaque.get(source.owner):
                    stack.append(Unknown(reason, source))
        return list(found)

    def files_in_use(self) -> list[FileName]:
        """The file names that reach code which we cannot follow."""
        return [origin for origin in self.origins(*self._escaping) if isinstance(origin, FileName)]


def _visible(
    variable: Origin, read: Position | None, writes: list[_Access], certain: set[_Access]
) -> list[Value | Origin]:
    """What a read can find in `variable`. `certain` holds the writes that go to no other."""
    steps = {
        write: write.position.step
        for write in writes
        if read and write.position and write.position.block == read.block
    }
    earlier = [steps[w] for w in steps if read and steps[w] < read.step and w in certain]
    if read and earlier:
        # The latest hides the initial value and the block's other writes. One from elsewhere
        # may still come between, in a call.
        window = range(max(earlier), read.step)
        return [write.value for write in writes if write not in steps or steps[write] in window]
    sources: list[Value | Origin] = [write.value for write in writes]
    if not isinstance(variable, Variable):
        sources.append(variable)
    elif variable.initial:
        sources.append(variable.initial)
    elif not sources:
        sources.append(Unknown("in a variable that the model never assigns"))
    return sources
