"""`overview`: sorts a module's instructions into groups."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from hlokit.analysis.cost_model import Cost
from hlokit.analysis.costs import unpadded_size
from hlokit.analysis.folding import folded, unnumbered
from hlokit.analysis.scopes import Scope, op_name
from hlokit.analysis.visits import all_visits
from hlokit.inspection.drawing.overview.crossings import add_crossings
from hlokit.inspection.drawing.overview.edges import edges, in_order, places_between
from hlokit.inspection.drawing.overview.flow import BACKWARD, FORWARD, UPDATE, Flow
from hlokit.inspection.drawing.overview.groups import Box, Group, main_work, members_of
from hlokit.inspection.drawing.overview.prefixes import nested
from hlokit.inspection.drawing.overview.repeats import inferred_scopes, repeats
from hlokit.inspection.statistics import Stats
from hlokit.inspection.unverified import unverified
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape

_INFERRED = "The module has no scopes, so its layers are inferred from what repeats."
_PASSES = {BACKWARD: "backward pass", UPDATE: "after the backward pass"}
_FEW_INSTRUCTIONS = 30  # which a layer shows without sorting them by pass
_LONGEST_PERIOD = 8  # of scopes that repeat together
_FIRST_BOXES, _LEAST_OPENED = 120, 0.1


class Overview(NamedTuple):
    root: Group
    remark: str
    is_telling: bool  # whether enough of the module is in layers to start from them
    stand_ins: Mapping[Instruction, Instruction]  # for those that have no box, such as tuples

    def opening(self) -> list[Group]:
        """The groups to show open at first, the most telling first. Each follows its parent."""
        found, closed, boxes = list[Group](), self.root.groups, len(self.root.children)
        while closed:
            group = max(closed, key=lambda each: each.cost.share)
            closed.remove(group)
            has_layers = any(each.kind != "rest" for each in group.groups)
            is_room = boxes + len(group.children) <= _FIRST_BOXES or not found
            if has_layers and is_room and group.cost.share >= _LEAST_OPENED:
                found.append(group)
                boxes += len(group.children)
                closed += group.groups if group.times == 1 else []
        return found


def overview(module: Module, found: Stats, limit: int) -> Overview | None:
    """None if it has no layers. No group has more than `limit` instructions as its children."""
    with unverified(module):
        named = None
        if any(op_name(each) for each in module.instructions()):
            named = _Grouping(module, _with_fusions(module), found, limit, False).overview()
        if named and named.is_telling:
            return named
        inferred = _Grouping(module, inferred_scopes(module, found), found, limit, True).overview()
        return inferred if inferred and inferred.is_telling else named


def _with_fusions(module: Module) -> dict[Instruction, Scope]:
    """A fusion that XLA left without a name has the last scope in it. A shared computation stays
    closed in an overview, so any one of its visits will do."""
    firsts = (visits[0] for visits in all_visits(module).values())
    scopes = {each: visit.scope(each) for visit in firsts for each in visit.computation}
    for each in scopes:
        if each.op.opcode == "fusion" and not op_name(each):
            parts = (
                e for called in each.called_computations for e in reversed(called.instructions)
            )
            inside = (scopes[e] for e in parts if op_name(e))
            scopes[each] = next(inside, scopes[each])
    return scopes


class _Grouping:
    def __init__(
        self,
        module: Module,
        scopes: Mapping[Instruction, Scope],
        found: Stats,
        limit: int,
        is_inferred: bool,
    ) -> None:
        arguments = set(map(op_name, module.entry.parameters))  # XLA names their copies so too

        def folds(each: Instruction) -> bool:
            if is_inferred or each.opcode == "parameter":
                return not each.operands
            if name := op_name(each):
                return name in arguments and not scopes[each].names
            return each.opcode != "fusion" or scopes[each] == Scope()

        self._module, self._costs, self._is_inferred = module, found.costs, is_inferred
        self._limit = max(limit, 2)
        self._flow = Flow(module, scopes, folds, is_inferred)
        longer = nested(set(self._flow.names.values()))
        self._names = {each: longer[names] for each, names in self._flow.names.items()}

    def overview(self) -> Overview | None:
        if not any(self._names.values()):
            return None
        # `einsum` makes a scope of its formula, which is no layer.
        placed = [e for e, names in self._names.items() if names and "->" not in names[0]]
        root = self._scope(self._module.name, list(self._names), 0)
        root.runs = 1
        add_crossings(root, self._flow)
        share, stand_ins = sum(self._costs[each].share for each in placed), self._flow.stand_ins()
        if self._is_inferred:
            return Overview(root, _INFERRED, share > 0.4, stand_ins)
        return Overview(root, "", max(share, len(placed) / len(self._names)) > 0.1, stand_ins)

    def _scope(self, name: str, members: list[Instruction], depth: int) -> Group:
        parts: dict[str | None, list[Instruction]] = defaultdict(list)
        for each in members:
            names = self._names[each]
            parts[names[depth] if len(names) > depth else None].append(each)
        loose = parts.pop(None, [])
        layers = [self._scope(str(key), part, depth + 1) for key, part in parts.items()]
        for layer in layers:  # Flax writes a module's method as `attention/attention.project`
            layer.name = layer.name.removeprefix(f"{name}.")
        if len(layers) == 1 and not loose and depth:
            only = layers[0]
            if not only.name.startswith(name):
                only.name = name if "->" in only.name else f"{name}/{only.name}"
            return only
        group = Group(name, "scope", members)
        if not layers and len(loose) <= _FEW_INSTRUCTIONS:
            return self._finish(group, list(loose))
        boxes = self._with_rest(layers, loose)
        return self._finish(group, self._stacked(group, boxes, not depth) if layers else boxes)

    def _with_rest(self, layers: list[Group], loose: list[Instruction]) -> list[Box]:
        """Loose instructions are bundled by their pass, and by the layers that they lie between."""
        flow = self._flow
        ordered = in_order([*layers, *loose], flow) if layers else []
        order = [each for each in ordered if isinstance(each, Group)]
        keys = places_between(order, loose, flow)
        bundles: dict[tuple[int, int], list[Instruction]] = defaultdict(list)
        for each in loose:
            bundles[keys[each]].append(each)
        if not layers and len(bundles) == 1:
            return list(loose)
        keyed: list[tuple[tuple[int, int], Box]] = [
            ((FORWARD, at), e) for at, e in enumerate(order)
        ]
        for key, bundle in bundles.items():
            name = _PASSES.get(key[0], "") if layers or key[0] else "forward pass"
            keyed.append((key, self._rest(name, bundle) if len(bundle) > 1 else bundle[0]))
        return [box for _, box in sorted(keyed, key=lambda pair: pair[0])]

    def _rest(self, name: str, members: list[Instruction]) -> Group:
        group = Group(name or main_work(members, self._costs), "rest", members)
        return self._finish(group, list(members))

    def _stacked(self, outer: Group, boxes: list[Box], is_root: bool) -> list[Box]:
        """Puts each run of like layers in a group, or marks `outer` if that is all it has."""
        places = [at for at, e in enumerate(boxes) if isinstance(e, Group) and e.kind == "scope"]
        layers = [each for each in map(boxes.__getitem__, places) if isinstance(each, Group)]
        if self._is_inferred:
            outer.times = len(layers) if len(layers) == len(boxes) and not is_root else 1
            return boxes
        for run in reversed(list(repeats(list(map(self._likeness, layers)), _LONGEST_PERIOD, 2))):
            span = slice(places[run.start], places[run.end - 1] + 1)
            if len(boxes[span]) == len(boxes) and not is_root:
                outer.times = run.times
                continue
            names = [each.name for each in layers[run.start : run.end]]
            name = ", ".join(folded(names[at :: run.period]) for at in range(run.period))
            members = [e for box in boxes[span] for e in members_of(box)]
            members.sort(key=self._flow.position.__getitem__)
            group = Group(name, "repeat", members, times=run.times)
            boxes[span] = [self._finish(group, boxes[span])]
        return boxes

    def _likeness(self, layer: Group) -> tuple[object, ...]:
        """The first layer needs no gradient for its input, so only forward passes are compared."""
        passes = self._flow.passes
        flops = sum(self._costs[each].flops for each in layer.members if not passes[each])
        return unnumbered(layer.name), layer.shape, f"{flops:.1e}"

    def _finish(self, group: Group, children: list[Box]) -> Group:
        flow, members = self._flow, group.members
        if len(children) > self._limit and len(children) == len(members):
            count = min(-(-len(members) // self._limit), self._limit)
            ends = [len(members) * at // count for at in range(count + 1)]
            children = [
                self._rest(f"part {at + 1} of {count}", members[ends[at] : ends[at + 1]])
                for at in range(count)
            ]
        group.children = children
        group.edges, group.minor_edges = edges(children, flow)
        costs = list(map(self._costs.__getitem__, members))
        group.cost = Cost(*map(sum, zip(*costs)))
        if group.kind != "rest" and not self._is_inferred:
            group.scopes = frozenset(map("/".join, {flow.names[each] for each in members}))
        if group.kind == "repeat":
            group.shape = [each.shape for each in group.groups if each.kind == "scope"][-1]
        elif group.kind == "scope" and not self._is_inferred:  # whose ends are only near the truth
            group.shape = self._result(members)
        runs = (c.executions for e, c in zip(members, costs) if flow.makers[e] and c.executions)
        group.runs = min(runs, default=1)
        parameters = (each for each in members if each.op.opcode == "parameter")
        group.weights = sum(unpadded_size(each.shape) for each in parameters)
        return group

    def _result(self, members: list[Instruction]) -> Shape | None:
        """Of what the forward pass hands on, the array that is furthest from the arguments."""
        flow, inside = self._flow, set(members)
        for each in sorted(members, key=flow.depths.__getitem__, reverse=True):
            users = flow.users[each]
            if not flow.passes[each] and (
                any(e not in inside and not flow.passes[e] for e in users) or each in flow.results
            ):
                arrays = (leaf.plain for _, leaf in each.shape.leaves())
                return max(arrays, key=unpadded_size, default=None)
        return None
