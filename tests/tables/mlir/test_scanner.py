import pytest

from hlokit.errors import ParseError
from hlokit.tables.mlir.scanner import scan


def test_ops_are_found_without_line_breaks():
    text = """func.func @f(%n: index) attributes {a.b, c} { %a, %b:2 = "x.y"() : () -> (i1, i1, i1)
        scf.for %i = %n to %n step %n { x.use %a %c = x.make } %d = tf_executor.island(%b#1) wraps
        "x.z"() <{s = "}{ %e = x.no"}> : () -> () return }  // "x.no"() {"""
    assert [(op.name, op.results) for op in scan(text, None).ops] == [
        ("func.func", []),
        ("x.y", [("%a", 1), ("%b", 2)]),
        ("scf.for", []),
        ("x.use", []),
        ("x.make", [("%c", 1)]),
        ("x.z", [("%d", 1)]),
        ("return", []),
    ]


def test_depth_is_not_limited_by_the_stack():
    assert len(scan('"a.b"() ({' * 3000 + "}) : () -> ()" * 3000, None).ops) == 3000


@pytest.mark.parametrize(
    ("text", "message", "line"),
    [
        ("module {\n  func.func @f() {\n", "never closed", 2),
        ("module {\n)", "closes nothing", 2),
        ('module {\n"a.b() }', "does not end", 2),
        ("oak\nelm\n", "expected an MLIR operation", 1),
        ("ML\udcefR\x0d", "bytecode", None),
        ("\x08\x01\x12\udc80\x00", "name its folder", None),
    ],
)
def test_what_is_not_mlir_is_refused(text, message, line):
    with pytest.raises(ParseError, match=message) as caught:
        scan(text, "in.mlir")
    assert (caught.value.file, caught.value.line) == ("in.mlir", line)
