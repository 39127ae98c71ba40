"""Two layers that call one computation, as JAX writes an inner `jit` that has no lines."""

SHARED = """HloModule jit_f, is_scheduled=true, num_partitions=2
plus { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
shared {
  p = f32[256] parameter(0)
  sum = f32[256] all-reduce(p), to_apply=plus, metadata={op_name="root/psum"}
  ROOT root = f32[256] sqrt(sum), metadata={op_name="root/sqrt"}
}
ENTRY main {
  x = f32[256] parameter(0)
  y = f32[256] parameter(1)
  first = f32[256] call(x), to_apply=shared,
    metadata={op_name="jit(f)/healthy/jit(g)" source_file="net.py" source_line=3}
  second = f32[256] call(y), to_apply=shared,
    metadata={op_name="jit(f)/sick/jit(g)" source_file="net.py" source_line=5}
  ROOT both = f32[256] add(first, second), metadata={source_file="net.py" source_line=9}
}"""
PLACES = [("healthy/root", 3), ("sick/root", 5)]
SICK_WITHOUT_SUM = SHARED.replace("call(y), to_apply=shared", "call(y), to_apply=own").replace(
    "ENTRY",
    """own {
  q = f32[256] parameter(0)
  ROOT own_root = f32[256] sqrt(q), metadata={op_name="root/sqrt"}
}
ENTRY""",
)
