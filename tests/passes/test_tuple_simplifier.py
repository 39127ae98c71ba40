import pytest


@pytest.mark.parametrize(("elements", "root"), [("a, b", "p"), ("b, a", "r"), ("a, a", "r")])
def test_a_tuple_rebuilt_in_order_is_its_source(hlo, elements, root):
    module = hlo.parse_and_verify_module(f"""ENTRY e {{
      p = (f32[], f32[]) parameter(0)
      outer = ((f32[], f32[])) tuple(p)
      q = (f32[], f32[]) get-tuple-element(outer), index=0
      a = f32[] get-tuple-element(q), index=0
      b = f32[] get-tuple-element(q), index=1
      ROOT r = (f32[], f32[]) tuple({elements})
    }}""")
    assert hlo.run_pass("tuple-simplifier", module)
    assert module.entry.root.name == root
    assert "outer" not in str(module)
