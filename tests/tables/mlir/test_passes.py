import tempfile

import pytest

from hlokit.errors import HloError
from hlokit.tables import TEST_PASSES, run_test_pass
from support.tables import imported, initializer


@pytest.mark.parametrize(
    ("name", "file"), list(zip(TEST_PASSES, ["%FILE_PLACEHOLDER", "assets/tokens.txt"]))
)
def test_pass_imports_the_fruit_and_cleans_up(name, file, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    comment = '// dense<"%FILE_PLACEHOLDER">\n'
    text = run_test_pass(name, comment + initializer(file=file))
    assert imported(text) == [(["apple", "banana", "grape"], [0, 1, 2])]
    assert text.startswith(comment)
    assert str(tmp_path) not in text
    with pytest.raises(HloError, match="vocab_size"):
        run_test_pass(name, initializer(file=file, vocab_size=4))
    assert not list(tmp_path.iterdir())


def test_unknown_pass():
    with pytest.raises(HloError, match="did you mean 'tf-init-text-file-to-import-test'"):
        run_test_pass("tf-init-text-file-to-import-tset", "")
