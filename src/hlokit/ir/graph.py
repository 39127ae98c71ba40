"""Walks over graphs of instructions or computations, with a stack so that depth is no limit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Node = TypeVar("Node")


def post_order(starts: Iterable[Node], before: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """All that `starts` reach, each after the nodes `before` it. An edge that closes a cycle
    is ignored, and an order that is already right is kept."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    resume: list[Iterator[Node]] = []  # for each node on the path, where its own user had got to
    pending = iter(starts)
    while True:
        for node in pending:
            if node not in seen:
                seen.add(node)
                if earlier := before(node):
                    path.append(node)
                    resume.append(pending)
                    pending = iter(earlier)
                    break
                order.append(node)
        else:
            if not path:
                return order
            order.append(path.pop())
            pending = resume.pop()
