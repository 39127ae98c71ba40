import importlib.util
import multiprocessing
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hlokit
from hlokit import RunOptions, XlaBackend

pytest.importorskip("jaxlib")

NEGATE = "ENTRY e { x = s32[] parameter(0)  ROOT n = s32[] negate(x) }"
UNTIL_ZERO = """
HloModule spin
more { x = s32[] parameter(0)  z = s32[] constant(0)  ROOT c = pred[] compare(x, z), direction=NE }
square { x = s32[] parameter(0)  ROOT m = s32[] multiply(x, x) }
ENTRY e { x = s32[] parameter(0)  ROOT w = s32[] while(x), condition=more, body=square }"""
PEER = """
import sys, numpy as np, hlokit
backend = hlokit.XlaBackend(coordinator=sys.argv[1], num_processes=2, process_id=int(sys.argv[2]))
module = hlokit.parse('''
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT s = f32[] add(a, b) }
ENTRY e {
  x = f32[] parameter(0)
  all = f32[] all-reduce(x), replica_groups={}, to_apply=sum
  ROOT r = f32[] add(all, x)
}''')
print([float(each) for each in hlokit.run_devices(module, [[1], [2], [3], [4]], backend)])
whole = hlokit.parse('''HloModule m, num_partitions=4
ENTRY e {
  x = s32[4] parameter(0), sharding={devices=[4]<=[4]}
  ROOT r = s32[4] reverse(x), dimensions={0}, sharding={devices=[4]<=[4]}
}''')
print(hlokit.run(whole, [1, 2, 3, 4], backend=backend).tolist())
"""


@pytest.fixture
def coordinator():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def test_a_hang_is_a_timeout_and_what_was_compiled_still_runs():
    negate = hlokit.compile(hlokit.parse(NEGATE), "xla")
    with pytest.raises(hlokit.RunTimeoutError, match="'spin' after 1 s"):
        hlokit.run(hlokit.parse(UNTIL_ZERO), 1, backend="xla", options=RunOptions(timeout=1))
    assert negate(3) == -3


def test_an_abort_carries_xla_s_message():
    with pytest.raises(hlokit.XlaCrashError, match="no_such_flag") as caught:
        hlokit.run(hlokit.parse(NEGATE), 1, backend=XlaBackend(flags="--xla_no_such_flag"))
    assert "no_such_flag" in caught.value.log


def test_a_missing_plugin():
    with pytest.raises(hlokit.RunError, match="no platform 'abacus'"):
        hlokit.run(hlokit.parse(NEGATE), 1, backend=XlaBackend(platform="abacus"))


def test_a_missing_jaxlib(monkeypatch):
    monkeypatch.delitem(sys.modules, "jaxlib")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(hlokit.HloError, match=r"pip install jax jaxlib"):
        hlokit.run(hlokit.parse(NEGATE), 1, backend=XlaBackend(threads=3))


def test_threads_get_their_own_answers():
    negate = hlokit.compile(hlokit.parse(NEGATE), "xla")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(negate, range(200))) == list(-np.arange(200))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_a_worker_of_its_own():
    negate = hlokit.compile(hlokit.parse(NEGATE), "xla")
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(int(negate(-7))))
    child.start()
    while child.is_alive():
        assert negate(5) == -5
        child.join(0.05)
    assert child.exitcode == 7
    assert negate(6) == -6


def test_two_processes_on_loopback(coordinator):
    def peer(number):
        command = [sys.executable, "-c", PEER, coordinator, str(number)]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(peer, (0, 1))) == ["[11.0, 12.0, 13.0, 14.0]\n[4, 3, 2, 1]\n"] * 2


def test_a_peer_that_never_arrives(coordinator):
    backend = XlaBackend(coordinator=coordinator, num_processes=2, process_id=0, join_timeout=0.5)
    with pytest.raises(hlokit.RunTimeoutError, match="not all 2 processes arrived"):
        hlokit.run(hlokit.parse(NEGATE), 1, backend=backend)
