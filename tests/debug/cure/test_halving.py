import pytest

from hlokit.debug.cure.halving import fewest


def search(count, cure, broken=(), changed=()):
    tests = []

    def test(chosen):
        tests.append(chosen)
        if set(broken) & set(chosen):
            return "broken"
        if set(changed) & set(chosen):
            return "changed"
        return "cured" if any(set(each) <= set(chosen) for each in cure) else "same"

    return fewest(range(count), test), len(tests)


@pytest.mark.parametrize("guilty", [0, 1, 500, 1023])
def test_one_pass_among_many(guilty):
    found, tests = search(1024, [[guilty]])
    assert found == [guilty]
    assert tests <= 12


def test_two_faults_need_both_cures():
    found, tests = search(1024, [[7, 900]])
    assert found == [7, 900]
    assert tests <= 24


def test_the_earlier_cure_is_preferred():
    assert search(64, [[50], [9]])[0] == [9]


def test_passes_that_xla_needs_hide_no_cure():
    found, tests = search(1024, [[700]], broken=[3, 800], changed=[40])
    assert found == [700]
    assert tests <= 48


def test_no_cure():
    assert search(1024, []) == ([], 1)
    found, tests = search(1024, [], changed=range(1024))
    assert found == []
    assert tests <= 24
