import hlokit
from hlokit import Pattern

MODULE = """ENTRY e {
  x = f32[2] parameter(0)
  c = f32[2] constant({1, 2})
  sum = f32[2] add(c, x)
  difference = f32[2] subtract(c, x)
  product = f32[2] multiply(sum, x)
  ROOT less = pred[2] compare(product, difference), direction=LT
}"""


def found(pattern):
    matches = pattern.find_all(hlokit.parse(MODULE))
    return {each.instruction.name: {key: it.name for key, it in each.items()} for each in matches}


def test_only_commutative_ops_match_either_way_round():
    pattern = Pattern("add subtract", "x", Pattern("constant", name="k"))
    assert found(pattern) == {"sum": {"x": "x", "k": "c"}}


def test_a_name_used_twice_is_one_instruction_even_if_that_takes_backtracking():
    assert found(Pattern("multiply", Pattern("add", "a", "b"), "a")) == {
        "product": {"a": "x", "b": "c"}
    }
    assert found(Pattern(None, "a", "a")) == {}


def test_attributes_and_conditions():
    assert found(Pattern(direction="LT")) == {"less": {}}
    assert found(Pattern("compare", direction="GT")) == {}
    assert list(found(Pattern(where=lambda each: len(each.users) == 3))) == ["x"]
