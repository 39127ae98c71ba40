"""Fuzzes the proto readers with atheris: nothing but an HloError may come out.

    python fuzz/proto.py CORPUS_FOLDER tests/data/dumps tests/data/protos -max_total_time=600

Whatever loads is also printed, verified and written back, and what is written must load.
"""

import contextlib
import random
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hlokit"]):
    import hlokit
    from hlokit.formats import arrays, loading, saving
    from hlokit.formats.proto import literals, readable, snapshots, wire  # noqa: F401

NUMBERS = [0, 1, 2, 3, 4, 7, 13, 17, 34, 100, 2**31, 2**40, 2**63 - 1, 2**63, 2**64 - 1]
OPCODES = [opcode.encode() for opcode in hlokit.ops.OPS]


def mutate_message(data, rng, depth=0):
    """Changes one field, and keeps the lengths of the messages around it right."""
    fields = list(wire.fields(memoryview(data)))
    pieces = [bytes(field.whole) for field in fields]
    if not fields or rng.random() < 0.03:
        number = rng.randrange(1, rng.choice([12, 105]))
        scalar = wire.varint(number * 8) + wire.varint(rng.choice(NUMBERS))
        return data + rng.choice([scalar, b"".join(wire.nest(number, [rng.choice([b"", scalar])]))])
    [at] = rng.choices(range(len(fields)), [len(piece) + 8 for piece in pieces])
    number, wire_type, content, _ = fields[at]
    if rng.random() < 0.06:
        pieces[at] *= rng.choice([0, 2])
    elif wire_type == wire.VARINT:
        pieces[at] = wire.varint(number * 8) + wire.varint(rng.choice(NUMBERS))
    elif content in OPCODES:
        pieces[at] = b"".join(wire.nest(number, [rng.choice(OPCODES)]))
    elif wire_type == wire.DELIMITED:
        changed = atheris.Mutate(bytes(content), len(content) + 12)
        with contextlib.suppress(hlokit.HloError):
            changed = mutate_message(bytes(content), rng, depth + 1) if depth < 20 else changed
        pieces[at] = b"".join(wire.nest(number, [changed]))
    return b"".join(pieces)


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    if data.startswith(b"\n") and rng.random() < 0.9:
        with contextlib.suppress(hlokit.HloError):
            return mutate_message(data, rng)[:max_size]
    return atheris.Mutate(data, max_size)


def check(path, data):
    path.write_bytes(data)
    with contextlib.suppress(hlokit.HloError):
        arrays.load_arrays(path)
    found = []
    with contextlib.suppress(hlokit.HloError):
        found = loading.load_snapshots(path, lenient=len(data) % 2 == 0)
    for snapshot in found:
        for use in (hlokit.to_text, hlokit.verify):
            with contextlib.suppress(hlokit.HloError):
                use(snapshot.module)
        try:
            written = b"".join(saving.serialize(snapshot, saving.format_for("x.pb", snapshot)))
        except hlokit.HloError:
            continue
        if not snapshot.module.source.text:
            path.write_bytes(written)
            hlokit.load_snapshot(path, lenient=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", hlokit.HloWarning)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        atheris.Setup(sys.argv, lambda data: check(path, data), custom_mutator=mutate)
        atheris.Fuzz()
