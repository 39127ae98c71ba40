import gzip

import pytest

import hlokit
from hlokit.formats.proto.envelopes import Envelope, identify
from support.protos import ARGUMENTS, DUMPS, PROTOS, RESULT, SMALL, bits, in_full


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("m.hlo", b"HloModule"),
        ("m", b"HloModule"),
        ("m.pbtxt", b'name: "attributes"'),
        ("m.json.gz", b"{"),
        ("m.pb", Envelope.MODULE),
        ("m.hlo.pb", Envelope.HLO),
        ("m.snapshot.pb.gz", Envelope.SNAPSHOT),
    ],
)
def test_the_suffix_chooses_the_format(tmp_path, name, kind):
    module = hlokit.load(PROTOS / "attributes.hlo")
    hlokit.save(module, tmp_path / name)
    data = (tmp_path / name).read_bytes()
    data = gzip.decompress(data) if name.endswith(".gz") else data
    assert data.startswith(kind) if isinstance(kind, bytes) else identify(memoryview(data)) is kind
    assert in_full(hlokit.load(tmp_path / name)) == in_full(module)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["s.pb", "s.pbtxt", "s.json"])
def test_a_snapshot_keeps_its_data(tmp_path, name):
    hlokit.save(hlokit.load_snapshot(DUMPS / "mixed.snapshot.0.pb"), tmp_path / name)
    back = hlokit.load_snapshot(tmp_path / name)
    assert bits((back.arguments, back.result)) == bits((ARGUMENTS, RESULT))


def test_text_keeps_large_constants_and_warns_of_lost_arguments(tmp_path):
    with pytest.warns(hlokit.HloWarning, match="without the snapshot's data"):
        hlokit.save(hlokit.load_snapshot(DUMPS / "mixed.plain.pb"), tmp_path / "m.hlo")
    assert "{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}" in (tmp_path / "m.hlo").read_text()


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [("m.xyz", None, "end it with one of"), ("m", "jsn", "did you mean 'json'")],
)
def test_a_refusal_leaves_the_old_file(tmp_path, name, format, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(hlokit.HloError, match=message):
        hlokit.save(hlokit.parse(SMALL), tmp_path / name, format=format)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["m.mlir", "m.mlirbc"])
def test_stablehlo_is_recognised(tmp_path, name):
    pytest.importorskip("jax")
    hlokit.save(hlokit.parse(SMALL), tmp_path / name)
    assert hlokit.load((tmp_path / name).rename(tmp_path / "unnamed")).entry.root.opcode == "add"
