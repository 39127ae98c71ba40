"""The pytest plugin. Every pytest run imports it, so it imports nothing until a test asks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from hlokit.testing.verified import VerifiedModules


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "hlo(layout_sensitive=False, allow_mixed_precision=False): how the `hlo` fixture verifies",
    )


@pytest.fixture
def hlo(request: pytest.FixtureRequest) -> Iterator[VerifiedModules]:
    """Hands out HLO modules, and verifies each again when the test ends."""
    from hlokit.testing.verified import VerifiedModules

    marker = request.node.get_closest_marker("hlo")
    modules = VerifiedModules(name=request.node.name, **(marker.kwargs if marker else {}))
    yield modules
    modules.verify_modules()
