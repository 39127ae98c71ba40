import ml_dtypes
import numpy as np
import pytest

import hlokit
from hlokit.formats.arrays import load_arrays, save_arrays
from support.protos import bits, every_type

NESTED = (tuple(every_type()), (), (hlokit.TOKEN, ((np.array(2.5),),)), np.eye(3)[:, ::2].T)


def test_an_archive_gives_back_every_type_and_nesting(tmp_path):
    save_arrays(tmp_path / "a.npz", NESTED)
    assert bits(tuple(load_arrays(tmp_path / "a.npz"))) == bits(NESTED)
    with np.load(tmp_path / "a.npz", allow_pickle=False) as archive:
        assert archive["arr_2_1_0_0"] == 2.5


def test_a_literal_proto_is_one_value(tmp_path):
    save_arrays(tmp_path / "a.pb", NESTED)
    assert bits(tuple(load_arrays(tmp_path / "a.pb"))) == bits((NESTED,))


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_an_npy_file_keeps_each_type(tmp_path, shape):
    for array in every_type(shape):
        save_arrays(tmp_path / "a.npy", array.T)
        assert bits(tuple(load_arrays(tmp_path / "a.npy"))) == bits((array.T,))


def test_files_that_numpy_wrote(tmp_path):
    np.savez_compressed(tmp_path / "counted.npz", *range(12))
    assert load_arrays(tmp_path / "counted.npz") == list(range(12))
    half = np.array([1.5], ml_dtypes.bfloat16)
    np.savez(tmp_path / "named.npz", weights=np.array([1], ">i4"), bias=half)
    assert bits(tuple(load_arrays(tmp_path / "named.npz"))) == bits((np.int32([1]), half))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.array([{}])}, "NumPy cannot read"),
        ({"a": np.array(["text"])}, "no element type"),
        ({"a": np.zeros(2, ml_dtypes.float8_e4m3fn)}, "lost this array's one-byte type"),
        ({"arr_0": 0, "arr_2": 0}, "lacks arr_1"),
        ({"arr_0": 0, "arr_0_0": 0}, "both as an array and as a tuple"),
    ],
)
def test_archives_that_hold_no_hlo_values(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(hlokit.HloError, match=message):
        load_arrays(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.pb"])
def test_truncated_and_foreign_files(tmp_path, name):
    save_arrays(path := tmp_path / name, np.arange(100.0))
    for data in (path.read_bytes()[:-30], b"1, 2, 3\n"):
        path.write_bytes(data)
        with pytest.raises(hlokit.ParseError, match=name):
            load_arrays(path)


@pytest.mark.parametrize(("name", "message"), [("a.npy", "use .npz"), ("a.csv", "saved as")])
def test_names_that_cannot_hold_the_value(tmp_path, name, message):
    with pytest.raises(hlokit.HloError, match=message):
        save_arrays(tmp_path / name, NESTED)
    assert not list(tmp_path.iterdir())
