"""Weighing whether node `x` of graph `a` and node `y` of graph `b` are one instruction."""

from __future__ import annotations

from hlokit.inspection.difference.graph import CONTROL, FREE, MOST_WEIGHED, Graph


def score(a: Graph, b: Graph, x: int, y: int) -> float:
    """How likely they are one instruction; 0 where a removal and an addition tell it better."""
    old, new = a.instructions[x], b.instructions[y]
    same_inputs, other_inputs = _inputs(a, b, x, y)
    same_uses, other_uses = map(sum, zip(_uses(a, b, x, y), _uses(b, a, y, x)))
    is_equal = a.labels[x] == b.labels[y]
    if old.op is not new.op:
        in_place = old.shape is new.shape and len(old.operands) == len(new.operands)
        is_used_alike = same_uses or not (a.users[x] or b.users[y])
        is_fed_alike = same_inputs or (same_uses and in_place and not other_inputs)
        if not (is_used_alike and is_fed_alike) or "parameter" in (old.opcode, new.opcode):
            return 0
    elif not same_uses:
        is_intact = is_equal and not other_inputs
        if other_uses and not (is_intact and (same_inputs or not (a.users[x] and b.users[y]))):
            return 0  # its users read something else
        if other_inputs and not same_inputs and a.below[x] != b.below[y]:
            return 0  # it reads something else, for another purpose
        if not (is_equal or same_inputs or old.shape is new.shape):
            return 0
    count = max(len(old.operands), len(new.operands), 1)
    unlike = sum(a.labels[p] != b.labels[q] for p, q in zip(a.operands[x], b.operands[y]))
    feeds = is_equal and not same_uses and (_feeds(a, b, x, y) or _feeds(b, a, y, x))
    is_single = is_equal and not (a.has_free_twin(x) or b.has_free_twin(y))
    if _is_shadowed(a, b, x, y):
        urgency = 0.1
    elif same_uses or feeds or (is_single and same_inputs):
        urgency = 1.0
    else:  # only their users tell twins apart, so those wait, and unlike pairs wait longer still
        urgency = 0.5 if is_single else 0.1 if is_equal else 0.01
    return urgency * (
        10
        + (4 if old.op is new.op else 0)
        + (old.shape is new.shape)
        + (4 if is_equal else 0)
        + 2 * ((a.above[x] == b.above[y]) + (a.below[x] == b.below[y]))
        + (a.past[x] == b.past[y])
        + (old.attributes.get("channel_id") == new.attributes.get("channel_id"))
        + (a.future[x] == b.future[y])
        + (6 * same_inputs - 4 * other_inputs - 2 * unlike) / count
        + 2 * feeds
        + 3 * (same_uses - other_uses) / max(len(a.users[x]) + len(b.users[y]), 1)
    )


def is_contradicted(a: Graph, b: Graph, x: int, y: int) -> bool:
    """Whether anything around them speaks against their being one."""
    return bool(_inputs(a, b, x, y)[1] or _uses(a, b, x, y)[1] or _is_shadowed(a, b, x, y))


def _inputs(a: Graph, b: Graph, x: int, y: int) -> tuple[float, int]:
    """How many operands are known to be the same, and how many to be others."""
    same, other = 0.0, 0
    theirs = set(b.operands[y])
    for p, q in zip(a.operands[x], b.operands[y]):
        if a.partner[p] in theirs:
            same += 1 if a.partner[p] == q else 0.5
        elif _is_behind(a.partner[p], b, q) or _is_behind(b.partner[q], a, p):
            same += 0.5
        elif a.partner[p] != FREE or b.partner[q] != FREE:
            other += 1
    return same, other


def _is_behind(operand: int, graph: Graph, node: int) -> bool:
    """Whether `node` may have been put between `operand` and its user."""
    return graph.partner[node] == FREE and operand in graph.operands[node]


def _uses(a: Graph, b: Graph, x: int, y: int) -> tuple[float, int]:
    """How many paired users of `x` read `y` on the other side, and how many another pair."""
    same, other = 0.0, 0
    for user, position in a.users[x][:MOST_WEIGHED]:
        if (twin := a.partner[user]) == FREE or position == CONTROL:
            continue
        read = b.operands[twin]
        if len(read) == len(a.operands[user]):
            read = read[position : position + 1]
        if y in read:
            same += 1
        elif len(b.operands[twin]) == 2 and y in b.operands[twin]:
            same += 0.5
        elif not b.free(read):
            other += 1
    return same, other


def _is_shadowed(a: Graph, b: Graph, x: int, y: int) -> bool:
    """Whether one of them looks more like an unpaired operand that only the other reads."""
    return a.above[x] != b.above[y] and any(
        graph.above[each] == look and graph.only_user(each) == node
        for graph, node, look in ((b, y, a.above[x]), (a, x, b.above[y]))
        for each in graph.free_operands(node)
    )


def _feeds(a: Graph, b: Graph, x: int, y: int) -> bool:
    """Whether `x` is used as `y` is, but for an unpaired instruction on the way."""
    user = a.only_user(x)
    return user is not None and a.partner[user] == FREE and bool(_uses(a, b, user, y)[0])
