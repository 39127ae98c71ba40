import numpy as np

from hlokit import ElementType


def test_type_equals_its_spelling():
    found = ElementType.F16
    assert found == "f16"
    assert found != "bf16"
    assert found in {"f16", "bf16"}
    assert {found: 1}["f16"] == 1
    assert np.dtype(found) == np.float16
