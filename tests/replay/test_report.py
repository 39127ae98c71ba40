import numpy as np
import pytest

import hlokit

MODULE = hlokit.parse("ENTRY e { x = f32[2] parameter(0)  ROOT y = f32[2] negate(x) }")
X = np.float32([1, 2])


class Refuses:
    def compile(self, module, options):
        raise hlokit.RunError("not today")


@pytest.mark.parametrize(("recorded", "ok"), [(-X, True), (X, False)])
def test_a_file_is_judged_by_its_recorded_result(tmp_path, recorded, ok):
    hlokit.save(hlokit.Snapshot(MODULE, (X,), recorded), tmp_path / "a.snapshot.pb")
    report = hlokit.replay_snapshot(tmp_path / "a.snapshot.pb", runs=2)
    assert (report.ok, report.recorded.matches, report.origin) == (ok, ok, "snapshot")
    assert len(report.run.run_seconds) == 2


def test_other_inputs_are_not_held_to_the_recorded_result(tmp_path):
    np.save(tmp_path / "x.npy", 2 * X)
    report = hlokit.replay_snapshot(hlokit.Snapshot(MODULE, (X,), -X), inputs=tmp_path / "x.npy")
    assert (report.ok, report.recorded, report.origin) == (True, None, "files")
    assert report.run.results[0].tolist() == [-2, -4]


def test_reference_and_oracle():
    report = hlokit.replay_snapshot(
        MODULE, reference=hlokit.BuiltinBackend(threads=1), oracle="f64"
    )
    assert (report.origin, report.reference.matches) == ("fake", True)
    assert [each.nearer for each in report.oracle] == ["neither"]


def test_a_reference_that_fails_loses_nothing():
    report = hlokit.replay_snapshot(hlokit.Snapshot(MODULE, (X,)), reference=Refuses())
    assert (report.ok, report.error.message) == (False, "not today")
    assert report.run.results[0].tolist() == [-1, -2]
    with pytest.raises(hlokit.RunError, match="not today"):
        hlokit.replay_snapshot(MODULE, backend=Refuses())


def test_the_oracle_gives_no_error_for_an_output_that_is_all_nan():
    module = hlokit.parse("HloModule m ENTRY e { x = f32[4] parameter(0) y = f32[4] log(x) }")
    case = hlokit.Snapshot(module, (np.full(4, -1, np.float32),), np.full(4, np.nan, np.float32))
    report = hlokit.replay_snapshot(case, oracle="f64")
    assert np.isnan(report.oracle[0].error) and report.oracle[0].nearer == "neither"
    assert "no element is finite in f64 either" in str(report)
