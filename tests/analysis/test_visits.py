"""A computation that several callers share is charged to each."""

import pickle

import pytest

import hlokit
from hlokit.inspection import collectives, diff, diff_by_line, memory, stats
from support.shared_callee import PLACES, SHARED


@pytest.fixture
def module():
    return hlokit.parse(SHARED)


def test_costs(module):
    found = stats(module)
    scopes, lines = found.by_scope(), {line.line: cost for line, cost in found.lines.items()}
    assert [(scopes[s].transcendentals, lines[n].transcendentals) for s, n in PLACES] == [
        (256, 256)
    ] * 2
    assert sum(each.share for each in scopes.values()) == pytest.approx(1)
    rows = [each for each in found.to_json()["costliest"] if each["instruction"] == "root"]
    assert [(each["scope"], each["source"], each["runs"]) for each in rows] == [
        (scope, f"net.py:{line}", 1) for scope, line in PLACES
    ]


def test_collectives(module):
    assert [(e.scope, e.source.line, e.bytes) for e in collectives(module)] == [
        (*each, 1024) for each in PLACES
    ]


def test_memory(module):
    found = memory(module)
    alive = [each for each in found.live_at(len(found.schedule) - 2) if each.source]
    assert [(each.scope, each.source.line) for each in alive[:2]] == PLACES


def test_diff(module):
    new = hlokit.parse(SHARED.replace("sqrt(", "abs("))
    assert "from net.py:3, healthy/root\n    from net.py:5, sick/root" in str(diff(module, new))
    lines = diff_by_line(module, new).lines
    assert [(e.scope, e.source.line, e.flops, len(e.changes)) for e in lines] == [
        (*each, 256, 1) for each in PLACES
    ]


def test_reports_can_be_sent_to_another_process(module):
    new = hlokit.parse(SHARED.replace("sqrt(", "abs("))
    for each in (stats(module), memory(module), collectives(module), diff_by_line(module, new)):
        said = str(each)
        assert str(pickle.loads(pickle.dumps(each))) == said


def test_calls_that_double_at_each_level_keep_their_total(monkeypatch):
    monkeypatch.setattr("hlokit.analysis.visits._MOST_ADDED", 300)
    levels = ["f0 { p = f32[] parameter(0)  ROOT n = f32[] negate(p) }"] + [
        f"""f{n + 1} {{ p = f32[] parameter(0)
          a = f32[] call(p), to_apply=f{n}, metadata={{op_name="a{n}/jit(g)"}}
          ROOT b = f32[] call(a), to_apply=f{n}, metadata={{op_name="b{n}/jit(g)"}} }}"""
        for n in range(1100)
    ]
    found = stats(hlokit.parse("\n".join(["HloModule m", *levels])))
    assert sum(each.flops for each in found.by_scope().values()) == found.flops == 2**1100
