"""Every public function that takes a module, on every kind of source."""

import contextlib
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import hlokit
from hlokit.formats.sources import as_snapshot
from support.dumps import program

jax = pytest.importorskip("jax")

PACKAGES = ("hlokit", *(f"hlokit.{x}" for x in ("debug", "inspection", "passes", "testing")))
X = np.float32([4, 9])
KINDS = ("module", "snapshot", "str", "path", "lowered", "compiled", "exported")
# What each needs beside its sources. The rest need nothing.
ARGUMENTS = {
    "compile_for": lambda module: ["cpu"],
    "emulate_products": lambda module: ["tpu"],
    "extract": lambda module: [module.entry.root.name],
    "extract_snapshot": lambda module: [module.entry.root.name, X],
    "filecheck": lambda module: ["CHECK: sqrt"],
    "flush_subnormals": lambda module: ["cpu"],
    "join_results": lambda module: [[X]],
    "run_devices": lambda module: [[[X]]],
    "save": lambda module: ["out.pb"],
    "split_arguments": lambda module: [[X]],
    "with_sizes": lambda module: [[X]],
    "write_reproducer": lambda module: ["out.py"],
    "crashes": lambda module: ["message"],
    "reduce": lambda module: [lambda candidate: True],
    "reduce_to_file": lambda module: ["out.hlo"],
    **dict.fromkeys(("inline", "unshare", "rewrite"), lambda module: [lambda each: None]),
    **dict.fromkeys(
        ("run", "bisect", "profile", "trace", "precision", "find_nonfinite"), lambda _: [X]
    ),
}
KEYWORDS = {"reduce_to_file": {"test": "true", "max_tests": 1}, "reduce": {"max_tests": 1}}


def leading_sources(function):
    """How many of its first parameters are annotated as modules."""
    parameters = inspect.signature(function).parameters.values()
    takes = [re.match(r"Source|Module|Snapshot|Subject", str(x.annotation)) for x in parameters]
    return [*takes, None].index(None)


FUNCTIONS = {
    f"{package.__name__}.{name}": thing
    for package in map(importlib.import_module, PACKAGES)
    for name in package.__all__
    if inspect.isfunction(thing := getattr(package, name)) and leading_sources(thing)
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def source_of(kind):
    jitted = jax.jit(jax.numpy.sqrt)
    if kind == "exported":
        return jax.export.export(jitted)(X)
    if kind in ("lowered", "compiled"):
        return jitted.lower(X).compile() if kind == "compiled" else jitted.lower(X)
    snapshot = hlokit.Snapshot(hlokit.parse(program("m")), (X,), np.sqrt(X))
    hlokit.save(snapshot, "in.pb")
    return {"module": snapshot.module, "snapshot": snapshot, "str": "in.pb"}.get(
        kind, Path("in.pb")
    )


def call(name, source, module):
    function, short = FUNCTIONS[name], name.rpartition(".")[2]
    arguments = ARGUMENTS.get(short, lambda module: [])(module)
    found = function(*[source] * leading_sources(function), *arguments, **KEYWORDS.get(short, {}))
    if isinstance(found, contextlib.AbstractContextManager):
        return found.__enter__()
    return list(found) if inspect.isgenerator(found) else found


def test_the_functions_are_found():
    assert {"hlokit.run", "hlokit.inspection.diff", "hlokit.debug.reduce"} <= FUNCTIONS.keys()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_kind_of_source(name):
    types = set()
    for kind in KINDS:
        source = source_of(kind)
        module = as_snapshot(source).module
        if name.startswith("hlokit.passes") and kind not in ("module", "snapshot"):
            with pytest.raises(TypeError, match="to edit in place"):
                call(name, source, module)
        elif (name, kind) != ("hlokit.testing.filecheck", "str"):  # to which that is the text
            types.add(type(call(name, source, module)))
    assert len(types) == 1 or types == {hlokit.Module, hlokit.Snapshot}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("other", [3, None, np.sqrt, [X]], ids=type)
def test_anything_else_is_a_type_error(name, other):
    with pytest.raises(TypeError, match="expected a module"):
        call(name, other, source_of("module"))


@pytest.mark.parametrize("kind", KINDS)
def test_the_program_is_the_same(kind):
    assert hlokit.run(source_of(kind), X).tolist() == [2, 3]
    assert (as_snapshot(source_of(kind)).result is not None) == (kind in KINDS[1:4])


def test_what_lies_beside_a_file_is_read_with_it():
    Path("m.txt").write_text(program("m").replace("HloModule m", "HloModule m, is_scheduled=true"))
    (report := Path("m-buffer-assignment.txt")).write_text("no allocations")
    module = hlokit.load("m.txt")
    report.unlink()
    with pytest.warns(hlokit.HloWarning, match="it lists no allocations"):
        hlokit.inspection.memory(module)
