"""A file for each rule. Each has a function `find`, from a `Subject` to the waste in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from hlokit.inspection.linting.findings import Waste
from hlokit.inspection.linting.rules import (
    copy_in_loop,
    host_transfer,
    large_constant,
    layout_copy,
    not_donated,
    padding,
    resharding,
    unrolled_loop,
    wide_product,
)
from hlokit.inspection.linting.subject import Subject


class Rule(NamedTuple):
    find: Callable[[Subject], Iterable[Waste]]
    least_share: float = 0.0  # of a folded finding, below which it is negligible
    # Why it cannot be checked, given why there is no optimized stage.
    obstacle: Callable[[Subject, str], str | None] = lambda subject, reason: None


def _unoptimized(subject: Subject, reason: str) -> str | None:
    return None if subject.optimized else reason


RULES = {
    "copy-in-loop": Rule(copy_in_loop.find, 0.05, _unoptimized),
    "not-donated": Rule(not_donated.find, 0.05, not_donated.obstacle),
    "resharding": Rule(resharding.find, 0.01, resharding.obstacle),
    "wide-product": Rule(wide_product.find, 0.03),
    "layout-copy": Rule(layout_copy.find, 0.05, _unoptimized),
    "padding": Rule(padding.find, 0.05, padding.obstacle),
    "host-transfer": Rule(host_transfer.find),
    "unrolled-loop": Rule(unrolled_loop.find, 0.1, unrolled_loop.obstacle),
    "large-constant": Rule(large_constant.find),
}
