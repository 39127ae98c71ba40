import contextlib
import random

import hlokit
from hlokit.ir.computation import Computation
from hlokit.ir.graph import post_order


def chain(length):
    lines = "  ".join(f"v{at + 1} = f32[] add(v{at}, v{at // 2})" for at in range(length))
    return hlokit.parse(f"ENTRY e {{ v0 = f32[] parameter(0)  {lines} }}").entry


def test_replacing_every_instruction_does_not_walk_the_graph_each_time(monkeypatch):
    entry, walks, walk = chain(300), [], Computation.post_order
    monkeypatch.setattr(Computation, "post_order", lambda self: walks.append(1) or walk(self))
    builder = hlokit.Builder(entry)
    for old in entry.instructions[1:]:
        inner = builder.sine(old.operands[0])
        entry.replace(old, builder.abs(builder.negate(inner)))
        entry.replace(inner, builder.abs(builder.negate(builder.cosine(inner.operands[0]))))
    assert len(walks) < 10


def test_exactly_the_edits_that_close_a_cycle_are_refused():
    entry, choose = chain(40), random.Random(0).choice
    for _ in range(600):
        user, new = choose([each for each in entry if each.operands]), choose(entry.instructions)
        if choose((True, False, False)):
            new = hlokit.Builder(entry).add(new, choose(entry.instructions))
        closes_cycle = user in post_order([new], lambda each: each.operands)
        refused = True
        with contextlib.suppress(hlokit.EditError):
            user.replace_operand(choose((0, 1)), new)
            refused = False
        assert refused == closes_cycle
