import numpy as np
import pytest

import hlokit
from hlokit.debug import bisect, bisect_passes
from support.faults import REPORTS, DropsAbsOfSquare, buried
from support.running import counting_loop, entry


def test_fault_that_needs_two_instructions():
    module, _ = buried("abs_of_wrapped_square.hlo", 200)
    found = bisect(module, *hlokit.fake_arguments(module), backend=DropsAbsOfSquare())
    assert [each.name for each in found.instructions] == ["square", "size"]
    assert found.place.instruction is module.instruction("size")
    assert found.snapshot.arguments[0].tolist() == [13, 14, -22, 3]
    assert found.snapshot.result.tolist() == [87, 60, 28, 9]


def test_inside_a_call_in_a_late_iteration():
    module = counting_loop(
        "s8[]",
        "k = s8[] convert(i) term = s8[] call(k), to_apply=f next = s8[] add(x, term)",
        13,
        "f { p = s8[] parameter(0) square = multiply(p, p) ROOT size = abs(square) }",
    )
    found = bisect(module, 0, backend=DropsAbsOfSquare())
    assert str(found.place) == "loop[iteration 12] > term > size"
    assert found.snapshot.arguments == (12,)


def test_agreement():
    module, _ = buried("abs_of_wrapped_square.hlo", 20)
    assert (
        bisect(module, *hlokit.fake_arguments(module), backend=hlokit.BuiltinBackend(threads=1))
        is None
    )


def test_cancellation_is_rounding_and_not_a_fault():
    class Exact:
        def compile(self, module, options):
            return lambda x: x

    module = entry(
        "x = f32[] parameter(0) c = f32[] constant(1e8) s = add(x, c) ROOT r = subtract(s, c)"
    )
    assert bisect(module, np.float32(3), backend=Exact()) is None


def test_names_the_pass_and_owns_up_to_what_it_skipped(tmp_path):
    right = (REPORTS / "abs_of_wrapped_square.hlo").read_text()
    wrong = right.replace("abs(square)", "copy(square)")
    opaque = right.replace("abs(square)", 'custom-call(square), custom_call_target="x"')
    steps = {
        "pipeline-start": right,
        "cse": right,
        "rewriter": opaque,
        "algsimp": wrong,
        "dce": wrong,
    }
    for number, (name, text) in enumerate(steps.items()):
        (tmp_path / f"module_0003.f.{number:04}.simplify.after_{name}.before_next.txt").write_text(
            text
        )
    (found,) = bisect_passes(tmp_path)
    assert (found.name, found.pipeline) == ("algsimp", "simplify")
    (tmp_path / "module_0004.g.0000.simplify.after_dce.before_next.txt").write_text(right)
    assert [len(bisect_passes(tmp_path, module=name)) for name in ("f", "g")] == [1, 0]
    assert "after_cse" in found.before.name
    assert ["after_rewriter" in path.name for path in found.skipped] == [True]


def wide_loop(width, faulty):
    shapes, numbers = ", ".join(["s8[]"] * width), range(width)
    state = f"(pred[], {shapes})"
    step = "\n".join(
        f"x{n} = s8[] get-tuple-element(s), index={n + 1}  m{n} = s8[] multiply(x{n}, x{n})\n"
        f"y{n} = s8[] {'abs' if n == faulty else 'not'}(m{n})"
        for n in numbers
    )
    results = "\n".join(
        f"g{n} = s8[] get-tuple-element(loop), index={n + 1}  o{n} = s8[] not(g{n})"
        for n in numbers
    )
    return entry(
        f"""x = s8[] parameter(0)  yes = pred[] constant(true)
        first = {state} tuple(yes{", x" * width})
        loop = {state} while(first), condition=more, body=step
        {results}
        ROOT all = ({shapes}) tuple({", ".join(f"o{n}" for n in numbers)})""",
        f"""more {{ c = {state} parameter(0)  ROOT go = pred[] get-tuple-element(c), index=0 }}
        step {{ s = {state} parameter(0)  no = pred[] constant(false)
          {step}
          ROOT out = {state} tuple(no, {", ".join(f"y{n}" for n in numbers)}) }}""",
    )


@pytest.mark.parametrize("faulty", [0, 77, 127])
def test_the_outputs_of_a_loop_are_halved(faulty):
    tests = []
    found = bisect(
        wide_loop(128, faulty), 13, backend=DropsAbsOfSquare(), on_test=lambda: tests.append(1)
    )
    assert [each.name for each in found.instructions] == [f"m{faulty}", f"y{faulty}"]
    assert len(tests) < 50


def test_an_output_that_cannot_run_alone_hides_no_other():
    class RefusesSomeTuples(DropsAbsOfSquare):
        def compile(self, module, options):
            if 1 < len(module.entry.root.shape.tuple_shapes) < 32:
                raise hlokit.HloError("refused")
            return super().compile(module, options)

    found = bisect(wide_loop(32, 20), 13, backend=RefusesSomeTuples())
    assert found.place.instruction.name == "y20"
