"""Runs the examples of a Markdown page, and compares their output with what the page shows.

    python -P tests/support/doc_examples.py [--update] PAGE

A page gets a process of its own, since examples register passes and custom calls. It runs from top
to bottom in one namespace, in an empty folder with a copy of `examples/`.

A `python` block is run. In `pycon` and `console` blocks, each `>>>` statement or `$` command is
run, and must print the lines below it, apart from durations, the sign of a NaN and the last digits
of floats. Other blocks, such as `sh`, are left alone. Marks on the fence's line change that:

    file=NAME       saves the block as that file; name it in the text too, as marks are not shown
    fails           the last command must exit with 1, and not with 0
    needs=PACKAGE   skips the block if the package is missing
    jaxlib=VERSION  runs with any jaxlib, but compares the output only with this one
    bug             shows a bug of that jaxlib, so with another one the last command may succeed
    varies          does not compare the output; to regenerate it, delete it first
"""

import contextlib
import difflib
import glob
import importlib.metadata
import importlib.util
import io
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from click.testing import CliRunner
from markdown_it import MarkdownIt

from hlokit.cli.main import main as hlo

ROOT = Path(__file__).parents[2]
SKIPPED = 77
MARKS = {"file", "fails", "needs", "jaxlib", "bug", "varies"}
# A prompt with its continuation lines, and then the output up to the next prompt.
STEPS = {
    "console": re.compile(r"^(\$ (?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", re.M),
    "pycon": re.compile(r"^(>>> .*\n(?:\.\.\.(?: .*)?\n)*)((?:(?!>>> ).*\n)*)", re.M),
}


def split_floats(output):
    """The text around the floats, without durations or signs of NaNs, and the floats."""
    output = re.sub(r"\b\d[\d.]* ?(s|ms|us|µs)\b", "TIME", output).replace("-nan", "nan")
    pieces = re.split(r"(?<![\w.])(\d+\.\d+)", output)
    return pieces[::2], map(float, pieces[1::2])


def agree(output, shown):
    """The last digits of a float may differ from one processor to another."""
    (text, floats), (shown_text, shown_floats) = split_floats(output), split_floats(shown)
    pairs = zip(floats, shown_floats)
    return text == shown_text and all(math.isclose(*pair, rel_tol=1e-5) for pair in pairs)


def shell(command, given=None):
    done = subprocess.run(
        command,
        shell=True,
        input=given,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.stdout, done.returncode


def run_command(command):
    if not command.startswith("hlo "):
        return shell(command)
    command, _, rest = command.replace("\\\n", "").partition(" | ")
    words = shlex.split(command, comments=True)[1:]
    arguments = [each for word in words for each in sorted(glob.glob(word)) or [word]]
    done = CliRunner().invoke(hlo, arguments, prog_name="hlo", catch_exceptions=False)
    output = done.stderr + shell(rest, done.stdout)[0] if rest else done.output
    return output, done.exit_code


def run_statement(statement, place, namespace):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(statement, place, "single"), namespace)
    return output.getvalue()


def replayed(kind, marks, text, place, namespace):
    """The block's text, with the real output wherever it shows another."""
    steps = STEPS[kind].findall(text)
    if "".join(prompt + shown for prompt, shown in steps) != text:
        sys.exit(f"{place}: a {kind} block must start with a prompt")
    is_compared = "jaxlib" not in marks or marks["jaxlib"] == importlib.metadata.version("jaxlib")
    pieces = []
    for count, (prompt, shown) in enumerate(steps, 1):
        if kind == "pycon":
            output = run_statement(re.sub(r"(?m)^... ?", "", prompt), place, namespace)
        else:
            output, status = run_command(prompt[2:])
            is_mended = status == 0 and "bug" in marks and not is_compared
            if status != ("fails" in marks and count == len(steps)) and not is_mended:
                sys.exit(f"{place}: {prompt.strip()} exited with {status}\n{output}")
        output = output.replace(os.getcwd() + os.sep, "").rstrip()
        output = "".join(line.rstrip() + "\n" for line in output.splitlines())
        is_right = shown if "varies" in marks else agree(output, shown)
        pieces += prompt, shown if is_right or not is_compared else output
    return "".join(pieces)


def replayed_page(page, text):
    """The page's text with real output, and the packages for want of which it was cut short."""
    lines, namespace, missing = text.splitlines(keepends=True), {"__name__": "example"}, []
    for block in MarkdownIt().parse(text):
        if block.type != "fence":
            continue
        kind, *words = block.info.split() or [""]
        marks = dict(word.partition("=")[::2] for word in words)
        start, end = block.map[0] + 1, block.map[1] - 1
        place = f"{page}:{start}"
        if unknown := marks.keys() - MARKS:
            sys.exit(f"{place}: unknown marks {sorted(unknown)}")
        needed = marks.get("needs", "jaxlib" if "jaxlib" in marks else None)
        if needed and not importlib.util.find_spec(needed):
            missing.append(needed)
        elif "file" in marks:
            Path(marks["file"]).write_text(block.content, encoding="utf-8")
        elif kind == "python":
            exec(compile("\n" * start + block.content, page, "exec"), namespace)
        elif kind in STEPS:
            real = replayed(kind, marks, block.content, place, namespace)
            lines[start:end] = [real, *[""] * (end - start - 1)]
    return "".join(lines), missing


def main(page, update):
    text = page.read_text(encoding="utf-8")
    os.environ["COLUMNS"] = "90"
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(ROOT / "examples", "examples")
        real, missing = replayed_page(page, text)
    if real != text and update:
        page.write_text(real, encoding="utf-8")
    elif real != text:
        changes = difflib.unified_diff(text.split("\n"), real.split("\n"), str(page), "real output")
        sys.exit("\n".join(line.rstrip("\n") for line in changes))
    if missing and not update:
        print("some examples need", *sorted(set(missing)))
        sys.exit(SKIPPED)


if __name__ == "__main__":
    main(Path(sys.argv[-1]).resolve(), update="--update" in sys.argv)
