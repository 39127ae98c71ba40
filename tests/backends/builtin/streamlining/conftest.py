import pytest

from hlokit.backends.builtin.streamlining import copying, flattening, grouping, hoisting


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """Arrays of a few hundred elements count as large."""
    for module, name, value in [
        (copying, "_LEAST", 1),
        (flattening, "_LEAST_TO_SHRINK", 1),
        (copying, "LEAST_HOISTED", 1),
        (hoisting, "LEAST_HOISTED", 8),
        (grouping, "_LARGE", 128),
        (grouping, "_TILE", 32),
        (grouping, "_NUMPY_TILE", 64),
        (grouping, "_LEAST_LINE", 2),
        (grouping, "_LEAST_ROWS", 1),
    ]:
        monkeypatch.setattr(module, name, value)
