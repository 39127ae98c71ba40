import numpy as np
import pytest

import hlokit
from hlokit.formats.proto import wire
from hlokit.formats.proto.envelopes import Envelope, identify, split_header
from hlokit.formats.proto.schema import decode
from hlokit.formats.proto.snapshots import write_snapshot
from support.protos import ARGUMENTS, DUMPS, RESULT, SMALL, bits


def trip(snapshot, tmp_path):
    hlokit.save(snapshot, tmp_path / "saved.pb")
    return hlokit.load_snapshot(tmp_path / "saved.pb")


@pytest.mark.parametrize(
    ("name", "envelope"),
    [
        ("mixed.before_optimizations.hlo.pb", Envelope.HLO),
        ("mixed.cpu_after_optimizations.hlo.pb", Envelope.HLO),
        ("mixed.snapshot.0.pb", Envelope.SNAPSHOT),
        ("mixed.plain.pb", Envelope.UNOPTIMIZED),
        ("mixed.streamed.pb", Envelope.STREAMED),
        ("mixed.memory-usage-report.pb", None),
        ("mixed.before_optimizations.txt", None),
    ],
)
def test_envelopes_are_told_apart(name, envelope):
    assert identify(memoryview((DUMPS / name).read_bytes())) is envelope


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["snapshot.0.pb", "plain.pb", "streamed.pb", "readable.txt"])
def test_each_kind_of_snapshot_replays(name):
    snapshot = hlokit.load_snapshot(DUMPS / f"mixed.{name}")
    assert bits(snapshot.arguments) == bits(ARGUMENTS)
    if name == "snapshot.0.pb":
        assert (bits(snapshot.result), snapshot.device_arguments) == (bits(RESULT), None)
    else:
        assert (bits(snapshot.device_arguments), snapshot.result) == (bits((ARGUMENTS,)), None)
    assert bits(hlokit.run(snapshot.module, *snapshot.arguments)) == bits(RESULT)


def test_our_streamed_arguments_are_xlas_byte_for_byte():
    path = DUMPS / "mixed.streamed.pb"
    ours = b"".join(write_snapshot(hlokit.load_snapshot(path), Envelope.STREAMED))
    assert split_header(memoryview(ours))[1] == split_header(memoryview(path.read_bytes()))[1]


def test_the_platform_is_carried(tmp_path):
    original = (DUMPS / "mixed.snapshot.0.pb").read_bytes() + b"".join(wire.nest(4, [b"Host"]))
    (tmp_path / "original.pb").write_bytes(original)
    trip(hlokit.load_snapshot(tmp_path / "original.pb"), tmp_path)
    assert decode("HloSnapshot", (tmp_path / "saved.pb").read_bytes()).execution_platform == "Host"


@pytest.mark.parametrize("limit", [wire.MAX_MESSAGE_SIZE, 1000])
def test_several_devices_and_streaming_past_the_size_limit(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(wire, "MAX_MESSAGE_SIZE", limit)
    devices = tuple((np.full(200, device, np.float32),) for device in range(3))
    back = trip(hlokit.Snapshot(hlokit.parse(SMALL), device_arguments=devices), tmp_path)
    assert (bits(back.device_arguments), back.arguments) == (bits(devices), None)
    envelope = identify(memoryview((tmp_path / "saved.pb").read_bytes()))
    assert envelope is (Envelope.STREAMED if limit == 1000 else Envelope.UNOPTIMIZED)


def test_what_a_snapshot_lacks_is_none(tmp_path):
    crashed = trip(hlokit.Snapshot(hlokit.parse(SMALL), None, ()), tmp_path)
    assert (crashed.arguments, crashed.result) == (None, None)


def test_an_unwrapped_result_is_wrapped_again(tmp_path):
    module = hlokit.parse("ENTRY e { c = s32[] constant(1)\n ROOT t = (s32[]) tuple(c) }")
    back = trip(hlokit.Snapshot(module, (), np.array(1, np.int32)), tmp_path)
    assert (back.arguments, back.result) == ((), (1,))


def test_data_that_no_message_holds_is_refused(tmp_path):
    snapshot = hlokit.Snapshot(hlokit.parse(SMALL), None, RESULT, device_arguments=((), ()))
    with pytest.raises(hlokit.HloError, match="no place for a result"):
        trip(snapshot, tmp_path)
    with pytest.raises(hlokit.HloError, match="one device's arguments, not 2"):
        hlokit.save(snapshot, tmp_path / "saved.pb", format="snapshot")
