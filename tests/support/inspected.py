"""A small module with a loop, a call, a fusion and a reducer, for the tools that inspect one."""

import hlokit

TEXT = """HloModule cooling

sum {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT plus = f32[] add(a, b)
}

fused {
  heat = f32[4] parameter(0)
  one = f32[] constant(1)
  ones = f32[4] broadcast(one), dimensions={}
  less = f32[4] subtract(heat, ones), metadata={source_file="model.py" source_line=7}
  ROOT root = f32[4] sqrt(less), metadata={source_file="model.py" source_line=8}
}

cool {
  given = f32[4] parameter(0)
  ROOT cooled = f32[4] fusion(given), kind=kLoop, calls=fused,
    metadata={source_file="model.py" source_line=8}
}

body {
  state = (s32[], f32[4]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  step = s32[] constant(1)
  next = s32[] add(i, step)
  old = f32[4] get-tuple-element(state), index=1
  new = f32[4] call(old), to_apply=cool
  ROOT on = (s32[], f32[4]) tuple(next, new)
}

test {
  tested = (s32[], f32[4]) parameter(0)
  count = s32[] get-tuple-element(tested), index=0
  limit = s32[] constant(5)
  ROOT more = pred[] compare(count, limit), direction=LT
}

ENTRY main {
  x = f32[4] parameter(0)
  w = f32[4,4] parameter(1)
  start = s32[] constant(0)
  first = (s32[], f32[4]) tuple(start, x)
  loop = (s32[], f32[4]) while(first), condition=test, body=body
  last = f32[4] get-tuple-element(loop), index=1
  mixed = f32[4] dot(w, last), lhs_contracting_dims={1}, rhs_contracting_dims={0},
    metadata={source_file="model.py" source_line=12}
  zero = f32[] constant(0)
  ROOT total = f32[] reduce(mixed, zero), dimensions={0}, to_apply=sum
}
"""
HOSTILE = '</script><img src=x onerror="document.title=1">&lt;\\N{a|b}\\'


def edited(*replacements, text=TEXT):
    """The text, with each old string replaced by the new one after it."""
    for old, new in zip(replacements[::2], replacements[1::2]):
        assert old in text
        text = text.replace(old, new)
    return text


def hostile_module():
    """Its names and metadata would be markup in DOT, SVG or HTML."""
    module = hlokit.parse(TEXT)
    mixed = module.instruction("mixed")
    mixed.metadata = mixed.metadata.from_fields(
        {"op_name": HOSTILE, "source_file": f"{HOSTILE}\x01\udcff", "source_line": 1}
    )
    module.name = module.entry.name = HOSTILE
    mixed.name = '<b>"&lt;\\N</b>\\'
    return module


def chain(length):
    lines = [f"n{at + 1} = f32[] negate(n{at})" for at in range(length)]
    return hlokit.parse("\n".join(["ENTRY main {", "n0 = f32[] parameter(0)", *lines, "}"]))
