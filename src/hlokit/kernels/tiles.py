"""The engine's own op `tiles`, which applies a computation to each tile of its operands.

It is in no user's module. Its tiles lie on a grid, and each axis of that cuts some of the arrays.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hlokit.ir.instruction import Instruction
from hlokit.ir.op import Attribute, Kind, Op
from hlokit.ir.shape import Shape
from hlokit.ir.value import Array, Value
from hlokit.kernels.blas import blas_threads
from hlokit.kernels.blocks import CHECKPOINT, in_parallel
from hlokit.kernels.registry import Called, Function, kernel

TILES = Op(
    "tiles", range(1 << 16), [Attribute("to_apply", Kind.COMPUTATION, "")], lambda each: each.shape
)


class Cut(NamedTuple):
    """A dimension is read as `outer` times `count` runs, and a tile has one of each `count`."""

    dimension: int
    outer: int
    count: int  # type: ignore[assignment]


Cuts = tuple[Cut | None, ...]  # of one array, for each axis of the grid


def grid_of(tiles: Instruction) -> list[int]:
    return [cut.count for cut in tiles["result_cuts"][0]]


def tile_of(shape: Shape, cuts: Sequence[Cut | None]) -> Shape:
    sizes = list(shape.dimensions)
    for cut in filter(None, cuts):
        sizes[cut.dimension] //= cut.count
    return Shape.array(shape.element_type, sizes).with_layout(shape.layout)


def opened(shape: Shape, cuts: Cuts) -> list[tuple[int, int | None]]:
    """The dimensions, split so that each cut has its own: their sizes, and the grid's axes."""
    split: list[tuple[int, int | None]] = []
    ordered = sorted((cut, axis) for axis, cut in enumerate(cuts) if cut)
    for at, size in enumerate(shape.dimensions):
        done = 1
        for (_, outer, count), axis in (each for each in ordered if each[0].dimension == at):
            split += [(outer // done, None), (count, axis)]
            done = outer * count
        split.append((size // done, None))
    return [each for each in split if each[0] > 1]


@kernel("tiles")
def _tiles(instruction: Instruction, called: Called) -> Function:
    body, results = called.runner.function_of(called.computation), instruction.shape.tuple_shapes
    shapes = [*(each.shape for each in instruction.operands), *results]
    splits = list(map(opened, shapes, (*instruction["operand_cuts"], *instruction["result_cuts"])))
    parameters = [each.shape.dimensions for each in called.computation.parameters]
    places = list(itertools.product(*map(range, grid_of(instruction))))

    def tiles(*operands: Array) -> Value:
        wholes = [np.empty(each.dimensions, each.element_type.dtype) for each in results]
        arrays = [
            np.asarray(array).reshape([size for size, _ in split])
            for array, split in zip((*operands, *wholes), splits)
        ]

        def work(place: Sequence[int]) -> None:
            CHECKPOINT.get()(instruction)
            parts = [
                array[(*(slice(None) if at is None else place[at] for _, at in split), ...)]
                for array, split in zip(arrays, splits)
            ]
            values = body(*map(np.ndarray.reshape, parts, parameters))
            for part, value in zip(parts[len(operands) :], values):
                part[...] = value.reshape(part.shape)

        with blas_threads(1):
            in_parallel(work, places, least=1)
        return tuple(wholes)

    return tiles
