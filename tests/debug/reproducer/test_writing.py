import ast
import json
import pathlib
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import hlokit
from hlokit import RunOptions, Snapshot
from hlokit.cli.main import main
from hlokit.debug import reduce_to_file, write_reproducer
from hlokit.ir.module import set_output_paths
from hlokit.ir.value import shape_of
from hlokit.jax import capture
from support.faults import REPORTS, buried

jax = pytest.importorskip("jax")
jnp = jax.numpy
FAULT = REPORTS / "abs_of_wrapped_square.hlo"
HAS_FAULT = jax.__version__ == "0.10.2"
needs_fault = pytest.mark.skipif(not HAS_FAULT, reason="this XLA is right")


def hlo(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def execute(script):
    """From another folder, and where hlokit cannot be imported."""
    start = "import runpy, sys; sys.modules['hlokit'] = None; runpy.run_path(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", start, script], capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout


def data_of(script):
    """The names that the script defines before it compiles."""
    text = script.read_text()
    names = {"np": np, "pathlib": pathlib, "__file__": script}
    exec(text[text.index("MODULE = ") : text.index('\nprint("jax"')], names)
    return names


def test_the_script_exits_with_1_only_where_xla_is_wrong(tmp_path):
    done = hlo("convert", FAULT, "-o", script := tmp_path / "repro.py")
    assert ("shows the mismatch" if HAS_FAULT else "XLA agrees") in done.stderr
    status, shown = execute(script)
    assert status == HAS_FAULT and "expected [87 60 28  9]" in shown
    assert ("actual   [-87 -60 -28   9]" in shown) == HAS_FAULT
    assert list(tmp_path.iterdir()) == [script]
    text = script.read_text()
    assert len(text.splitlines()) < 60 and f"jax {jax.__version__}" in text
    nodes = list(ast.walk(ast.parse(text)))
    assert not [each for each in nodes if isinstance(each, ast.Attribute) and each.attr[0] == "_"][
        1:
    ]
    imported = [each.module for each in nodes if isinstance(each, ast.ImportFrom)]
    assert imported == ["jax.extend.backend"]


def test_large_arrays_callbacks_and_lapack(tmp_path):
    def f(params, x):
        jax.debug.print("{}", x.sum(), ordered=True)
        x = jax.lax.cond(x[0] < 0, lambda: jax.pure_callback(abs, x, x), lambda: x)
        return {"root": jnp.linalg.cholesky(params["a"]), "twice": 2 * x}

    script = tmp_path / "repro.py"
    with pytest.warns(hlokit.HloWarning, match="skipped"):
        case = capture(f, {"a": jnp.eye(2) + 1}, jnp.ones(500, jnp.bfloat16))
        assert write_reproducer(case, script).matches
    assert "params['a']" in script.read_text() and __file__ not in script.read_text()
    status, shown = execute(script)
    assert status == 0 and "result['twice']: 0 of 500 differ" in shown

    stored = dict(np.load(data := tmp_path / "repro.data.npz"))
    stored["array0"][7] = 0
    np.savez(data, **stored)
    status, shown = execute(script)
    assert status == 1 and "1 of 500 differ\n  the first are at [[7]]" in shown


def test_every_value_keeps_its_bits(tmp_path):
    floats = [0.1, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-40]
    kinds = ["float64", "float32", "float16", "bfloat16", "float8_e5m2", "complex64"]
    arguments = (
        *(np.array(floats).astype(kind) for kind in kinds),
        np.array([0x7FC00123], np.uint32).view(np.float32),
        np.array([[2**64 - 1], [0]], np.uint64),
        np.array([-8, 7], "int4"),
        np.array(True),
        np.zeros((0, 2), np.float32),
    )
    lines = [f"p{at} = {shape_of(a)} parameter({at})" for at, a in enumerate(arguments)]
    operands = ", ".join(f"p{at}" for at in range(len(lines)))
    module = hlokit.parse("ENTRY e {\n" + "\n".join(lines) + f"\nROOT t = tuple({operands})\n}}")
    write_reproducer(Snapshot(module, arguments), script := tmp_path / "repro.py")
    for written, given in zip(data_of(script)["INPUTS"], arguments, strict=True):
        assert (written.dtype, written.shape) == (given.dtype, given.shape)
        assert written.tobytes() == given.tobytes()
    assert execute(script)[0] == 0


def test_the_users_text_stays_text(tmp_path):
    text = "\"\"\"'''\nraise SystemExit(7) # {x} \\N{y} é \x1b[0m \\"
    module = hlokit.parse("ENTRY e { x = f32[] parameter(0)  ROOT y = f32[] negate(x) }")
    module.entry.parameters[0].metadata = hlokit.Metadata({"op_name": text})
    module.entry.root["frontend_attributes"] = [("note", text), ("empty", "")]
    set_output_paths(module, [text])
    backend = hlokit.XlaBackend(flags=f"--xla_dump_hlo_module_re={json.dumps(text[3:6])}")
    write_reproducer(module, script := tmp_path / 'a "b.py', backend=backend)
    status, shown = execute(script)
    assert status == 0 and "SystemExit(7)" in shown and "\x1b" not in shown
    assert "SystemExit(7)" in data_of(script)["MODULE"] and script.read_text().isascii()


def test_rounding_is_no_mismatch(tmp_path):
    x = jnp.asarray(np.random.default_rng(0).normal(size=(64, 8)), "float32")
    case = capture(lambda x: (x * x).mean(1) - x.mean(1) ** 2, x + 200)
    (output,) = write_reproducer(case, script := tmp_path / "repro.py").outputs
    assert output.rounding and execute(script)[0] == 0
    assert data_of(script)["OUTPUTS"][0][2].max() < 0.3  # of variances near 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ENTRY e { t = token[] after-all()  i = (f32[], token[]) infeed(t) }", "infeed"),
        ("ENTRY e { p = f32[<=2] parameter(0) }", "dynamic"),
        ("HloModule m, replica_count=2\nENTRY e { r = u32[] replica-id() }", "2 devices"),
        ('ENTRY e { c = f32[] custom-call(), custom_call_target="mine" }', "plugin"),
        ('ENTRY e { c = f32[] custom-call(), custom_call_target="other" }', "unknown"),
    ],
)
def test_what_a_script_cannot_hold_is_refused(text, message, tmp_path):
    options = RunOptions(custom_calls={"mine": lambda: 1.0})
    with pytest.raises(hlokit.HloError, match=message):
        write_reproducer(hlokit.parse(text), tmp_path / "repro.py", options=options)
    assert not list(tmp_path.iterdir())


def test_inputs_and_stubs_from_the_command_line(tmp_path):
    (file := tmp_path / "f.hlo").write_text(
        'ENTRY e { x = f32[2] parameter(0)  c = f32[2] custom-call(x), custom_call_target="mine"\n'
        "ROOT y = f32[2] add(x, c) }"
    )
    np.save(inputs := tmp_path / "x.npy", np.float32([3, 4]))
    script = tmp_path / "repro.py"
    done = hlo("convert", file, "-o", script, "-i", inputs, "--stub-custom-calls")
    assert "XLA agrees" in done.stderr and data_of(script)["INPUTS"][0].tolist() == [3, 4]
    assert hlo("convert", file, "-i", inputs).exit_code == 2


@needs_fault
@pytest.mark.parametrize("command", [["bisect"], ["reduce", "--disagree", "-j", "1"]])
def test_bisect_and_reduce_write_a_script(command, tmp_path):
    hlokit.save(buried(FAULT.name, 6)[0], file := tmp_path / "f.hlo")
    done = hlo(*command, file, "-o", script := tmp_path / "repro.py")
    assert "shows the mismatch" in done.stderr and set(tmp_path.iterdir()) == {file, script}
    assert execute(script)[0] == 1 and "xor" not in data_of(script)["MODULE"]


def test_a_reduced_case_is_kept_if_no_script_can_hold_it(tmp_path):
    module = hlokit.parse("ENTRY e { p = f32[<=2] parameter(0) }")
    with pytest.raises(hlokit.HloError, match=r"dynamic.*repro\.reduced\.hlo instead"):
        reduce_to_file(module, tmp_path / "repro.py", test="grep -q '<='", max_tests=3)
    assert "<=" in (kept := tmp_path / "repro.reduced.hlo").read_text()

    reduce_to_file(hlokit.load(FAULT), tmp_path / "repro.py", test="grep -q abs", max_tests=3)
    assert "<=" in kept.read_text() and len(list(tmp_path.iterdir())) == 2


def test_an_interrupted_reduction_still_gives_a_script(tmp_path):
    def interrupt(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reduce_to_file(FAULT, script := tmp_path / "repro.py", test="true", on_progress=interrupt)
    assert "stablehlo.abs" in data_of(script)["MODULE"]


def test_control_dependencies_are_dropped(tmp_path):
    text = """ENTRY e { x = f32[] parameter(0)  a = f32[] negate(x)
        b = f32[] abs(x), control-predecessors={a}  ROOT c = f32[] add(a, b) }"""
    assert write_reproducer(hlokit.parse(text), tmp_path / "repro.py").matches
