"""Short ways to run a module or a command."""

import os
import subprocess
import sys
import textwrap

from click.testing import CliRunner

import hlokit
from hlokit.cli.main import main

PLUS = "plus { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }\n"
# A background job ignores Ctrl-C, and so would its children.
HEEDING = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"


def hlo(*arguments, command=main, **settings):
    return CliRunner().invoke(
        command, list(map(str, arguments)), catch_exceptions=False, **settings
    )


def entry(body, callees=""):
    return hlokit.parse(f"HloModule m\n{callees}\nENTRY main {{\n{body}\n}}")


def counting_loop(state, body, trips, callees=""):
    """A loop over (i, x), where `body` makes `next` from them. The parameter is the first x."""
    pair = f"(s32[], {state})"
    return entry(
        f"""start = {state} parameter(0)
        zero = s32[] constant(0)
        first = {pair} tuple(zero, start)
        loop = {pair} while(first), condition=more, body=step
        ROOT last = {state} get-tuple-element(loop), index=1""",
        f"""{callees}
        more {{
          s = {pair} parameter(0)
          count = s32[] get-tuple-element(s), index=0
          trips = s32[] constant({trips})
          ROOT less = pred[] compare(count, trips), direction=LT
        }}
        step {{
          t = {pair} parameter(0)
          i = s32[] get-tuple-element(t), index=0
          x = {state} get-tuple-element(t), index=1
          one = s32[] constant(1)
          j = s32[] add(i, one)
          {body}
          ROOT out = {pair} tuple(j, next)
        }}""",
    )


def hlo_process(*arguments, before="", **settings):
    """The command in a process of its own, which first runs the Python in `before`."""
    program = f"from hlokit.cli.main import main\n{HEEDING}\n{before}\nmain()"
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **settings}
    return subprocess.Popen([sys.executable, "-B", "-c", program, *map(str, arguments)], **settings)


def python(program, **environment):
    """What an indented program prints in a fresh interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
