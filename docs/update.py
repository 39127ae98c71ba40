"""Rewrites api.md from the docstrings, and the output shown in the given pages or in all."""

import ast
import dataclasses
import enum
import functools
import importlib
import inspect
import itertools
import re
import subprocess
import sys
from pathlib import Path

from hlokit.reports import Report

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = (
    "hlokit",
    "hlokit.inspection",
    "hlokit.jax",
    "hlokit.debug",
    "hlokit.passes",
    "hlokit.testing",
    "hlokit.tables",
)
FIRST = (
    "hlokit.jax.capture",
    "hlokit.load",
    "hlokit.save",
    "hlokit.run",
    "hlokit.replay_snapshot",
    "hlokit.debug.find_nonfinite",
    "hlokit.debug.precision",
    "hlokit.debug.bisect",
    "hlokit.inspection.stats",
    "hlokit.inspection.memory",
)
INTRODUCTION = """\
# API reference

This page lists every public name. It starts with the ten that most people need. Each package then
has its functions, and after those its classes. The types of attributes' values come last.
`python3 dev.py docs` generates the page from the docstrings, so make changes there.

A function that takes a module also takes a snapshot, a path, or JAX's `Lowered`, `Compiled` or
`Exported`. Passes edit in place, so they take only a module or a snapshot.

A report's `str()` is what its command prints, and a notebook shows its tables and plots.
`to_json(top=0)` is what `--json` prints, and `to_text(top=None, *, width=None, color=False)` is its
text for a terminal. `top` is the number of rows in each ranking, or 0 for all.
"""
START, RECORDS = "Start here", "Values of attributes"
RECORD_MODULES = ("attributes", "devices", "metadata", "sharding")


def notes(source):
    """What is said of each assignment in a module or class: by a string after it, or a comment."""
    tree, lines, found = ast.parse(source), source.splitlines(), {}
    body = tree.body[0].body if isinstance(tree.body[0], ast.ClassDef) else tree.body
    for node, after in itertools.zip_longest(body, body[1:]):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant):
                found[name] = inspect.cleandoc(after.value.value)
            elif comment := lines[node.end_lineno - 1].partition("  # ")[2]:
                found[name] = comment
    return found


def value_docstring(name, value):
    """The note on a constant or a type alias, which cannot carry a docstring itself."""
    for path, module in sorted(sys.modules.items()):
        has_it = path.startswith("hlokit.") and vars(module).get(name) is value
        if has_it and (note := notes(inspect.getsource(module)).get(name)):
            return note
    return None


def docstring(value):
    text = value.__doc__
    # Dataclasses and named tuples that have no docstring are given their signature as one.
    if not text or (inspect.isclass(value) and text.startswith(f"{value.__name__}(")):
        return None
    return inspect.cleandoc(text)


def signature(function, is_method=False):
    """The parameters with their defaults. Annotations are left to the reader's editor."""
    parameters = []
    for each in list(inspect.signature(function).parameters.values())[is_method:]:
        if not each.name.startswith("_"):
            parameters.append(each.replace(annotation=each.empty))
    text = str(inspect.Signature(parameters))
    return re.sub(r"=<(factory|function \S+ at \w+)>", "=...", text)


def own_classes(cls):
    return [each for each in cls.__mro__ if each.__module__.startswith("hlokit")]


def members(cls, public):
    """The title and docstring of each field, method and property, but for a public base's."""
    seen = set()
    for base in own_classes(cls):
        if base is Report or (base is not cls and base in public):
            break
        if not issubclass(base, enum.Enum):
            fields = notes(inspect.getsource(base)).items()
            yield from ((name, note) for name, note in fields if not name.startswith("_"))
            seen.update(name for name, _ in fields)  # a field's default may be a function
        for name, member in vars(base).items():
            if name.startswith("_") or name in seen:
                continue
            seen.add(name)
            if isinstance(member, property | functools.cached_property):
                yield name, docstring(member)
            elif isinstance(member, classmethod | staticmethod):
                yield f"{cls.__name__}.{name}{signature(getattr(cls, name))}", docstring(member)
            elif inspect.isfunction(member):
                yield name + signature(member, is_method=True), docstring(member)


def class_summary(cls, public):
    """How to make one, or its members, and what it derives from."""
    lines = []
    if issubclass(cls, enum.Enum):
        lines.append(f"Members: {', '.join(f'`{name}`' for name in cls.__members__)}.")
    elif dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        lines.append(f"`{cls.__name__}{signature(cls)}`")
    elif inspect.isfunction(made := vars(cls).get("__init__")) and made.__name__ == "__init__":
        lines.append(f"`{cls.__name__}{signature(made, is_method=True)}`")
    if bases := [each for each in own_classes(cls)[1:] if each in public]:
        lines.append(f"Derives from `{bases[0].__name__}`.")
    if issubclass(cls, Report):
        lines.append("It is a [report](#api-reference).")
    return lines


def position(package, name, value):
    """The heading that a name stands under, and a key that sorts it into its place."""
    title = f"{package.__name__}.{name}"
    if title in FIRST:
        return START, (-1, FIRST.index(title))
    if getattr(value, "__module__", "").removeprefix("hlokit.ir.") in RECORD_MODULES:
        return RECORDS, (len(PACKAGES), name)
    return package.__name__, (PACKAGES.index(package.__name__), not name.islower(), name)


def reference():
    """The text of api.md, and the public names that have no docstring."""
    packages = [importlib.import_module(name) for name in PACKAGES]
    exports = [(each, name, getattr(each, name)) for each in packages for name in each.__all__]
    public = [value for _, _, value in exports if inspect.isclass(value)]
    paragraphs, undocumented, heading = [INTRODUCTION.rstrip()], [], None
    titles = {}
    for package, name, value in sorted(exports, key=lambda it: position(*it)[1]):
        if inspect.ismodule(value):
            continue
        if heading != (own := position(package, name, value)[0]):
            heading = own
            paragraphs.append(f"## {heading}")
        title = f"{package.__name__}.{name}"
        summary, parts = [], []
        if (first := titles.setdefault((name, id(value)), title)) != title:
            text = f"The same as `{first}`."
        elif inspect.isfunction(inspect.unwrap(value)):
            summary, text = [f"`{name}{signature(value)}`"], docstring(value)
        elif inspect.isclass(value) and value.__module__.startswith("hlokit"):
            summary, text = class_summary(value, public), docstring(value)
            parts = list(members(value, public))
        else:
            text = value_docstring(name, value)
        undocumented += [title] * (not text) + [f"{title}: {it}" for it, doc in parts if not doc]
        items = "\n".join(f"- `{it}`: {' '.join((doc or '').split())}" for it, doc in parts)
        paragraphs += filter(None, [f"### {title}", *summary, text, items])
    return "\n\n".join(paragraphs) + "\n", undocumented


def main(*pages):
    (ROOT / "docs" / "api.md").write_text(reference()[0], encoding="utf-8")
    runner = [sys.executable, "-P", ROOT / "tests" / "support" / "doc_examples.py", "--update"]
    pages = pages or (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    failed = [str(page) for page in pages if subprocess.call([*runner, page])]
    if failed:
        sys.exit(f"an example could not run in {', '.join(failed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
