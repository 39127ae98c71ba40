"""Opening the user's own kernels, so that what looks at instructions sees theirs."""

from __future__ import annotations

from collections.abc import Container

from hlokit.custom_calls.expansion import expansion_of
from hlokit.custom_calls.kernel_names import supplied_as
from hlokit.custom_calls.targets import target_of
from hlokit.ir.graph import post_order
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.passes.rewriting import make


def with_open_kernels(module: Module, supplied: Container[str] = ()) -> Module:
    """A copy in which each Pallas kernel is a call of the same name, unless a plugin supplies it.
    A module that has none is returned as it is."""

    def is_closed(each: Instruction) -> bool:
        return target_of(each).users_code and not supplied_as(each, supplied)

    if not any(map(is_closed, module.instructions())):
        return module
    module = module.clone()
    module.set_entry(module.entry)
    for old in list(filter(is_closed, module.instructions())):
        body, owner, name = expansion_of(old), old._owner(), old.name
        assert body is not None
        for each in post_order([body], lambda each: each.callees):
            module.add_computation(each)
        call = make(old, "call", old.shape, *old.operands, to_apply=body, sharding=old["sharding"])
        owner.replace(old, owner.add(call))
        call.name = name
    return module
