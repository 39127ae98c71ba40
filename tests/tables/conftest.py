import pytest


@pytest.fixture
def vocabularies(tmp_path, monkeypatch):
    """Runs the test in a folder that holds words.txt and others.txt."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "words.txt").write_bytes(b"oak\nelm\n")
    (tmp_path / "others.txt").write_bytes(b"ash\n")
