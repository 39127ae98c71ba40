"""The layers are true to the model: their order, and the edges that cross their borders."""

import hlokit
from support.inspected import layered


def residual(count=3):
    """Blocks with a skip connection. One passes its value on in a tuple, which has no box."""
    lines = ["x = f32[8] parameter(0)"]

    def add(name, text, scope):
        lines.append(f'{name} = f32[8] {text}, metadata={{op_name="jit(f)/{scope}/op"}}')

    add("stem", "exponential(x)", "stem")
    lines += ["pair = (f32[8]) tuple(stem)", "taken = f32[8] get-tuple-element(pair), index=0"]
    last = "taken"
    for n in range(count):
        add(f"tanh.{n}", f"tanh({last})", f"stage/block{n}/conv")
        add(f"add.{n}", f"add(tanh.{n}, {last})", f"stage/block{n}/sum")
        last = f"add.{n}"
    return hlokit.parse("\n".join(["HloModule net", "ENTRY main {", *lines, "}"]))


def test_a_skip_connection_is_drawn(read):
    page = read(residual(), "#block1/sum", by="scope")
    assert {("from block0", "conv"), ("from block0", "sum"), ("conv", "sum")} <= page.edges
    page.click('.selected[data-name="sum"] .toggle')
    assert {("from block0", "add.1"), ("from conv", "add.1"), ("add.1", "to block2")} <= page.edges
    page.box("to block2").click()
    assert page.selected == "block2"


def test_keys_follow_operands_and_users_over_borders(read):
    page = read(residual(), "#add.1?view=layers", by="scope")
    seen = []
    for key in ("1", "ArrowUp", *["ArrowUp"] * 4, *["ArrowDown"] * 4):
        page.press(key)
        seen.append(page.text("#details h2"))
        assert page.path[0] == "all layers"
        assert page.is_inside("#scene :is(.selected, .holder) > .face")
    upwards = ["add.0", "tanh.0", "taken", "pair", "stem", "x"]
    assert seen == [*upwards, "stem", "pair", "taken", "tanh.0"]


def test_a_key_that_leads_nowhere_says_so(read):
    page = read(residual(), "#x?view=layers", by="scope")
    page.press("ArrowUp")
    assert page.text("#said") == "x has no operands."


def test_keys_lead_from_a_layer_to_one_further_out(read):
    page = read(residual(), "#block1/conv", by="scope")
    page.press("ArrowUp")
    assert page.selected == "block0"


def test_an_argument_of_two_layers_does_not_join_them(read):
    page = read(
        hlokit.parse("""ENTRY main {
          x = f32[8] parameter(0)
          a = f32[8] tanh(x), metadata={op_name="jit(f)/left/tanh"}
          b = f32[8] sine(x), metadata={op_name="jit(f)/right/sin"}
          ROOT c = f32[8] add(a, b), metadata={op_name="jit(f)/both/add"}
        }"""),
        by="scope",
    )
    assert page.edges == {("x", "left"), ("x", "right"), ("left", "both"), ("right", "both")}


def test_what_feeds_inferred_layers_stands_before_them(read):
    """It reads a constant and an argument that the layers read too."""
    text = str(layered([""] * 6, width=64))
    start = "f32[64,64]{1,0}"
    before = f"""
      %one = f32[] constant(1)
      %ones = {start} broadcast(%one), dimensions={{}}
      %scaled = {start} multiply(%x, %ones)
      %masked = {start} add(%scaled, %w.0)
      %wide = f32[64,128] concatenate(%masked, %masked), dimensions={{1}}
      %early = {start} dot(%wide, %wide), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
    """
    first = "  %dot_general_with_a_long_name.0 ="
    text = text.replace(first, before + first).replace("dot(%x,", "dot(%early,")
    page = read(hlokit.parse(text), "#early?view=layers", by="scope")
    assert page.frame('[data-name="early"]')[3] < page.frame('[data-name="layers A"]')[1]
    assert "layers A" not in page.path


def test_a_weight_stays_in_its_layer_though_the_optimizer_reads_it(read):
    module = hlokit.parse("""ENTRY main {
      w = f32[8] parameter(0)
      a = f32[8] tanh(w), metadata={op_name="jit(f)/jvp(dense)/tanh"}
      decay = f32[8] negate(w), metadata={op_name="jit(f)/adamw/neg"}
      ROOT both = tuple(a, decay)
    }""")
    assert read(module, "#w?view=layers", by="scope").path == ["all layers", "dense", "w"]
