import sys

import pytest

from support.running import python


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_ctrl_c_at_any_moment_ends_the_command():
    """It strikes at each return from C in turn, from the fork until the wait has slept once."""
    struck = python(
        """
        import contextlib, faulthandler, itertools, os, sys
        import hlokit
        from hlokit.debug.reduction.interest import ShellTest

        faulthandler.dump_traceback_later(100, exit=True)
        case = hlokit.Snapshot(hlokit.parse("HloModule m ENTRY e { a = f32[] parameter(0) }"), None)
        test, options = ShellTest("sleep 200; true", "m.hlo"), hlokit.RunOptions(timeout=200)

        def strike(frame, event, function):
            if event == "c_return" and (calls or function.__name__ == "fork_exec"):
                calls.append(function.__name__)
                if len(calls) > moment:
                    raise KeyboardInterrupt

        for moment in itertools.count():
            calls = []
            sys.setprofile(strike)
            with contextlib.suppress(KeyboardInterrupt):
                test(case, options=options)
            with contextlib.suppress(ChildProcessError):
                while os.wait():
                    pass
            print(calls[-1])
            if calls[-1] == "sleep":
                break
        """
    )
    assert {"fork_exec", "acquire", "sleep"} <= set(struck.split())
