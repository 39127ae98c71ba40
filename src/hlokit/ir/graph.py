"""Walks over graphs of instructions or computations, with a stack so that depth is no limit."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

Node = TypeVar("Node")


def post_order(starts: Iterable[Node], before: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """All that `starts` reach, each after the nodes `before` it. An edge that closes a cycle
    is ignored, and an order that is already right is kept."""
    order: list[Node] = []
    seen: set[Node] = set()
    for start in starts:
        if start in seen:
            continue
        seen.add(start)
        stack = [(start, iter(before(start)))]
        while stack:
            node, pending = stack[-1]
            for earlier in pending:
                if earlier not in seen:
                    seen.add(earlier)
                    stack.append((earlier, iter(before(earlier))))
                    break
            else:
                order.append(node)
                stack.pop()
    return order
