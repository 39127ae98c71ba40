"""Every value of a run, with what it was made from and how far rounding can move each element."""

from __future__ import annotations

import dataclasses
import functools
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hlokit.analysis.place import Place
from hlokit.analysis.sharding.partitioning import is_entrance, is_exit
from hlokit.backends.following import Follower
from hlokit.custom_calls.functions import supplied_targets
from hlokit.debug.divergence.sides import Side
from hlokit.debug.observers import Observers
from hlokit.debug.shadowing import Callers, Shadowed, Shadower
from hlokit.errors import HloError
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.ir.value import Array, Value, leaves, map_arrays, shape_of
from hlokit.replay.binding import slots_of
from hlokit.replay.comparison import arrays_of, difference
from hlokit.replay.oracle import settled_copy
from hlokit.replay.shaking import Shaker
from hlokit.replay.timing import replay

_IN_MEMORY = 1 << 24  # bytes, beyond which the values go to a file
_VIEWS = ("reshape", "transpose", "bitcast", "broadcast", "reverse")
_LEAST_SECONDS = 10


class Stored(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Store:
    """Arrays in a temporary file, since a run makes many times more than it holds at once."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._size = 0
        self.read = functools.lru_cache(maxsize=8)(self._read)

    def close(self) -> None:
        self.read.cache_clear()
        self._file.close()

    def write(self, array: Array, over: Stored | None = None) -> Stored:
        stored = Stored(over.offset if over else self._size, array.shape, array.dtype)
        try:
            self._file.seek(stored.offset)
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        except OSError as error:
            raise HloError(
                f"the values of the runs do not fit in {tempfile.gettempdir()} ({error.strerror}): "
                "set TMPDIR, or use a smaller batch"
            ) from error
        if over:
            self.read.cache_clear()
        else:
            self._size += array.nbytes
        return stored

    def _read(self, stored: Stored) -> Array:
        array = np.empty(stored.shape, stored.dtype)
        self._file.seek(stored.offset)
        self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    """One array of one execution of an instruction, or one of a file.

    A view only arranges its parents' elements, and so its own are not kept.
    """

    place: Place | None
    parents: Sequence[Node]
    shape: tuple[int, ...]
    step: float  # of its type, which is 0 for whole numbers
    number: int  # in the order of the run
    leaf: int = 0  # which array of the instruction's value it is
    kept: Stored | Array | None = None
    noise: Stored | None = None
    label: str | None = None  # of an argument or an array in a file
    is_data: bool = False  # whether it depends on an argument

    @property
    def instruction(self) -> Instruction:
        assert self.place is not None
        return self.place.instruction

    @property
    def opcode(self) -> str:
        return self.place.instruction.opcode if self.place else ""

    @property
    def is_view(self) -> bool:
        return self.kept is None

    @property
    def moves(self) -> bool:
        """Whether it does no arithmetic of its own."""
        if self.place is None or not self.parents:
            return False
        op = self.instruction.op
        is_edge = is_entrance(self.instruction) or is_exit(self.instruction)
        return is_edge or op.opcode in ("convert", "while") or bool(op.moves and not op.elementwise)


class Recording:
    """`outputs` has the nodes of each output, one for each device."""

    def __init__(self, name: str, store: Store) -> None:
        self.name, self.store = name, store
        self.nodes: list[Node] = []
        self.outputs: list[list[Node]] = []
        self.samples: list[list[Array]] = []  # the outputs of the runs with random errors
        self.cuts: set[int] = set()  # how many devices it has, and iterations in each loop

    def value(self, node: Node) -> Array:
        assert node.kept is not None
        return self.store.read(node.kept) if isinstance(node.kept, Stored) else node.kept

    def noise(self, node: Node) -> Array | None:
        return self.store.read(node.noise) if node.noise else None

    def add(self, place: Place | None, parents: Sequence[Node], array: Array) -> Node:
        step = shape_of(array).element_type.step
        node = Node(place, parents, array.shape, step, len(self.nodes))
        node.is_data = any(each.is_data for each in parents)
        self.nodes.append(node)
        return node


def record_arrays(name: str, arrays: dict[str, Array], store: Store) -> Recording:
    recording = Recording(name, store)
    for key, array in arrays.items():
        node = recording.add(None, (), array)
        node.kept, node.label, node.is_data = array, key, True
    return recording


def record(side: Side, store: Store, samples: int) -> Recording:
    """Runs it once plainly, and `samples` times with the judge's random errors."""
    recorder = _Recorder(side, store)
    options = dataclasses.replace(side.options, outfeed=None, on_finding=None)
    watching = dataclasses.replace(options, observer=Observers([recorder.follower, recorder]))
    seconds = replay(side.module, side.inputs, "builtin", watching).run_seconds[0]
    recording = recorder.finish()
    listener = _Listener(recording, side)
    # With other errors, a loop may never meet its condition.
    timeout = options.timeout or _LEAST_SECONDS + 200 * seconds
    for seed in range(samples if listener.shaker.rounds else 0):
        listener.shaker.reseed(
            2 * seed + 100 * (side.name == "B")
        )  # alike sides must not err alike
        listening = dataclasses.replace(options, observer=listener, timeout=timeout)
        shaken = replay(listener.shaker.module, side.inputs, "builtin", listening)
        recording.samples.append(side.joined(arrays_of(shaken.results)))
    return recording


class _Recorder(Shadower):
    def __init__(self, side: Side, store: Store) -> None:
        super().__init__(side.module, len(side.inputs.devices))
        self.follower, self._recording = Follower(), Recording(side.name, store)
        self._iterations: dict[object, int | None] = {}
        self._labels: dict[Instruction, list[str]] = {}
        for slot in slots_of(side.module):
            name = slot.name if slot.path else f"parameter {slot.parameter['number']}"
            self._labels.setdefault(slot.parameter, []).append(name)
        self._constants: dict[Instruction, Shadowed] = {}

    def finish(self) -> Recording:
        recording = self._recording
        recording.outputs = list(map(list, zip(*map(_nodes, self.results))))
        recording.cuts.update(x for x in range(2, self.devices + 1) if self.devices % x == 0)
        return recording

    def source(self, instruction: Instruction, value: Value) -> Shadowed:
        if instruction in self._constants:
            return self._constants[instruction]
        place, labels = self.follower.place(instruction), iter(self._labels.get(instruction, ()))

        def made(array: Array) -> Node:
            node = self._recording.add(place, (), array)
            node.kept, node.label = array, next(labels, None)
            node.is_data = instruction.opcode != "constant"
            return node

        shadow = map_arrays(made, value)
        if instruction.opcode == "constant":
            self._constants[instruction] = shadow
        return shadow

    def computed(
        self, chain: Sequence[Instruction], callers: Callers, operands: list[Shadowed], value: Value
    ) -> Shadowed:
        instruction, place = chain[-1], self.follower.place(chain[-1])
        parents, arrays = _nodes(tuple(operands)), arrays_of(value)
        is_view = instruction.opcode in _VIEWS or _fills_in(instruction, callers)
        # Such an op takes many arrays across at once, and each comes from its own operand.
        is_apart = is_entrance(chain[0]) or is_exit(chain[0]) or chain[0].op.collective
        numbered = iter(range(len(arrays)))

        def made(array: Array) -> Node:
            at = next(numbered)
            node = self._recording.add(
                place, parents[at :: len(arrays)] if is_apart else parents, array
            )
            node.leaf = at
            node.kept = None if is_view else self._recording.store.write(array)
            return node

        return map_arrays(made, value)

    def enter(self, caller: Instruction, computation: Computation, iteration: int | None) -> None:
        super().enter(caller, computation, iteration)
        self._iterations[self.device, caller] = iteration

    def looped(self, loop: Instruction, state: Shadowed, value: Value) -> Shadowed:
        """What the loop filled in bit by bit is now whole, and so worth keeping."""
        self._recording.cuts.add(self._iterations[self.device, loop] or 1)
        before = enumerate(_nodes(state))

        def made(array: Array) -> Node:
            at, node = next(before)
            if node.is_view and node.instruction.op.updates:
                node = self._recording.add(self.follower.place(loop), [node], array)
                node.kept, node.leaf = self._recording.store.write(array), at
            return node

        return map_arrays(made, value)


def _fills_in(instruction: Instruction, callers: Callers) -> bool:
    """Whether a loop writes a part of an array. To keep each state would take quadratic room."""
    if not (instruction.op.updates and any(each.opcode == "while" for each in callers)):
        return False
    return all(each.root.opcode == "parameter" for each in instruction.called_computations)


def _nodes(shadow: Shadowed) -> list[Node]:
    return [each for each in leaves(shadow) if isinstance(each, Node)]


def _address(place: Place, name: tuple[str, str]) -> object:
    """Of an execution, alike in each copy of the module."""
    return name, place.device, tuple((x.caller.name, x.iteration) for x in place.path)


def _name(instruction: Instruction) -> tuple[str, str]:
    return instruction._owner().name, instruction.name


class _Listener(Follower):
    """Watches a run with random errors, and keeps how far they have moved each element."""

    needs_operands = False

    def __init__(self, recording: Recording, side: Side) -> None:
        super().__init__()
        self._recording = recording
        self._nodes: dict[object, list[Node]] = {}
        kept = set()
        for node in recording.nodes:
            if node.place and node.parents and node.step:
                name = _name(node.instruction)
                self._nodes.setdefault(_address(node.place, name), []).append(node)
                kept.update([] if node.is_view else [name])
        copy = settled_copy(side.module, side.options)
        names = {each: _name(each) for each in copy.instructions()}
        supplied = supplied_targets(side.options.custom_calls)
        self.shaker = Shaker(copy, supplied, None, only_sums=False, narrowed=side.narrowed)
        successors = self.shaker.successors
        self._names = {successors.get(x, x): name for x, name in names.items() if name in kept}

    def wants(self, instruction: Instruction) -> bool:
        return instruction in self._names

    def __call__(
        self, instruction: Instruction, operands: tuple[Value, ...], result: Value
    ) -> None:
        recording, arrays = self._recording, arrays_of(result)
        for node in self._nodes.get(
            _address(self.place(instruction), self._names[instruction]), ()
        ):
            if node.is_view or (array := arrays[node.leaf]).shape != node.shape:
                continue
            moved = np.asarray(np.abs(difference(array, recording.value(node))))
            if not np.isfinite(peak := moved.max(initial=0)):
                moved[~np.isfinite(moved)] = 0
            if peak:
                before = recording.noise(node)
                moved = moved if before is None else np.maximum(moved, before)
                node.noise = recording.store.write(moved, node.noise)
