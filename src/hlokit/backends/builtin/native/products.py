"""A sum of products: two views that line up the factors, and a fold.

The right factor is copied into panels, each one vector wide. `register_blocks` chooses the loops.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hlokit.backends.builtin.native.graph import Access, Block, Form, Node, Update, strides_of
from hlokit.backends.builtin.native.nests import lanes_for
from hlokit.backends.builtin.native.padding import padded
from hlokit.backends.builtin.native.reduction import fold_with
from hlokit.ir.element_type import ElementType

_LEAST_ROWS_TO_PACK = 16
_LEAST_COLUMNS_TO_PACK = 6
_MOST_KEPT_PACKED = 1 << 20  # elements
_MOST_TERMS = 2048  # of a sum whose panels stay in the cache
_FEW_SUMS = 1 << 16  # which cost little to keep for each piece of a long sum
_BAND = 16  # terms that are packed together, so that reads and writes both run along memory
_TURNING = 3  # how much dearer a copy is if it transposes
_LEAST_TO_SKIP = 1 << 24  # products
_LEAST_STRETCH = 32  # terms that are skipped together


class Axis(NamedTuple):
    size: int
    left: int  # its stride in each factor
    right: int


class Product(NamedTuple):
    left: Node
    right: Node
    kept: Sequence[Axis]
    summed: Sequence[Axis]
    start: int = 0  # the offset in `right` of the first product

    @property
    def size(self) -> int:
        return _size(self.kept) * _size(self.summed)

    @property
    def rows(self) -> list[Axis]:
        return [axis for axis in self.kept if not axis.right]

    @property
    def columns(self) -> list[Axis]:
        return [axis for axis in self.kept if not axis.left]

    @property
    def across(self) -> int | None:
        """Which of the kept axes the panels would cut, if they pay."""
        places = [at for at, axis in enumerate(self.kept) if not axis.left]
        at = max(reversed(places), key=lambda at: min(self.kept[at].size, 64), default=None)
        return None if at is None or self.kept[at].size < _LEAST_COLUMNS_TO_PACK else at

    def swapped(self) -> Product:
        kept, summed = ([Axis(n, y, x) for n, x, y in each] for each in (self.kept, self.summed))
        return Product(self.right, self.left, kept, summed)


def sum_of_products(block: Block, product: Product, *, is_read_by_rows: bool = False) -> Node:
    """`is_read_by_rows` says that the result's reader goes from one row to the next."""
    product = product._replace(kept=_merged(product.kept), summed=_merged(product.summed))
    other = product.swapped()
    # Windows that overlap would make a packed copy larger than the factor itself.
    if not product.start and _read(product) <= product.left.size:
        costs = (
            _copying(block, other, not is_read_by_rows),
            _copying(block, product, is_read_by_rows),
        )
        if (not _is_masked(other), costs[0]) < (not _is_masked(product), costs[1]):
            product = other
    product = product._replace(summed=_along_memory(product.left, product.summed))
    if _can_pack(block, product):
        sums = _in_panels(block, product)
        return _mirrored(block, sums, product) if _is_symmetric(product) else sums
    pieces, cut = _in_pieces(product)
    return _total(block, _summed(block, cut), pieces)


def _size(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    merged: list[Axis] = []
    for size, left, right in axes:
        if merged and merged[-1][1:] == (size * left, size * right):
            merged[-1] = Axis(merged[-1].size * size, left, right)
        elif size > 1:
            merged.append(Axis(size, left, right))
    return merged


def _read(product: Product) -> int:
    """How large a packed copy of the left factor would be."""
    return _size(axis for axis in (*product.kept, *product.summed) if axis.left)


def _is_constant(block: Block, x: Node) -> bool:
    """Whether it is a small matrix that a loop leaves alone, so that packing it costs nothing."""
    return x.block is not block and block.floor is not block and x.size <= _MOST_KEPT_PACKED


def _can_pack(block: Block, product: Product) -> bool:
    pays = _size(product.rows) >= _LEAST_ROWS_TO_PACK or _is_constant(block, product.right)
    return pays and product.across is not None


def _copying(block: Block, product: Product, is_read_by_rows: bool) -> float:
    """Roughly the cycles that panels of the right factor would cost, beyond the products."""
    if product.across is None or not _can_pack(block, product):
        return math.inf
    left, right, axis = product.left, product.right, product.kept[product.across]
    lanes = lanes_for(right.type.itemsize)
    cost = product.size / lanes * (-axis.size % lanes) / axis.size
    if not _is_constant(block, right):
        cost += right.size * (1 if _in_memory(right, axis.size, axis.right) == 1 else _TURNING)
    if not _is_constant(block, left):
        cost += left.size * all(_in_memory(left, n, step) != 1 for n, step, _ in product.summed)
    return cost + _size(product.kept) * (_TURNING if is_read_by_rows else 0)


def _unviewed(x: Node, walk: Access) -> tuple[Node, Access]:
    """The same walk, over what `x` is a view of."""
    while x.form is Form.VIEW and (inner := walk.within(x.detail)):
        x, walk = x.operands[0], inner
    return x, walk


def _axes_in_memory(x: Node, size: int, stride: int) -> Sequence[tuple[int, int]]:
    """What an axis is in the array that `x` is a view of."""
    walk = Access.of([(size, stride)])
    while x.form is Form.VIEW and (inner := walk.within(x.detail._replace(starts=()))):
        x, walk = x.operands[0], inner
    return walk.axes


def _in_memory(x: Node, size: int, stride: int) -> int:
    """The distance between neighbours along an axis."""
    return _axes_in_memory(x, size, stride)[-1][1] if size > 1 else 0


def _along_memory(left: Node, terms: Sequence[Axis]) -> list[Axis]:
    """The same terms, in the order in which the left factor has them."""
    parts = []
    for size, one, other in terms:
        for count, distance in _axes_in_memory(left, size, one):
            size //= count
            parts.append((distance, Axis(count, size * one, size * other)))
    return _merged([axis for _, axis in sorted(parts, key=lambda each: -each[0])])


def _in_pieces(product: Product) -> tuple[int, Product]:
    """Cuts a long sum into parts, with a first kept axis for them: for the factors of each to stay
    in the cache, or where there are few sums, for the additions not to wait on one another."""
    length, size, most = _size(product.summed), _size(product.kept), 1
    if product.rows and product.columns and length > _MOST_TERMS:
        most = length // (_MOST_TERMS // (5 if size <= _FEW_SUMS else 2))
    elif 8 <= size <= 32 and length >= 128:
        most = 4
    pieces = next(n for n in range(most, 0, -1) if n == 1 or product.summed[0].size % n == 0)
    if pieces == 1:
        return 1, product
    outer, *terms = _cut(product.summed, pieces)
    return pieces, product._replace(kept=[outer, *product.kept], summed=_merged(terms))


def _cut(axes: Sequence[Axis], count: int) -> list[Axis]:
    """With the first axis as two, of which the outer has `count` steps."""
    size, left, right = axes[0]
    size //= count
    return [Axis(count, size * left, size * right), Axis(size, left, right), *axes[1:]]


def _total(block: Block, sums: Node, pieces: int) -> Node:
    size = sums.size // pieces
    lines = block.view(sums, Access.of([(size, 1), (pieces, size)]))
    return fold_with(block, "add", lines, pieces, columns=size) if pieces > 1 else sums


def _in_panels(block: Block, whole: Product) -> Node:
    """The columns go last, in whole vectors, and the result is seen through a view that undoes
    that."""
    assert whole.across is not None
    pieces, product = _in_pieces(whole)
    left, right, kept, summed, start = product
    others, lanes, length = list(kept), lanes_for(right.type.itemsize), _size(summed)
    columns = others.pop(whole.across + (pieces > 1))
    count = -(-columns.size // lanes)
    needed = None
    if _is_symmetric(whole):
        needed = _upper_half(block, _size(others[:-1]), others[-1].size, count, lanes, length)
    elif _is_masked(whole):
        needed = _nonzero_stretches(block, product._replace(kept=others), count * lanes)

    batch = [(axis.size, axis.right) for axis in others if axis.right]
    terms = [(axis.size, axis.right) for axis in summed]
    panels = _packed(block, right, start, batch, terms, (columns.size, columns.right))
    strides = iter(strides_of([*(each for each, _ in batch), count * length * lanes]))
    others = [axis._replace(right=axis.right and next(strides)) for axis in others]
    steps = strides_of([*(axis.size for axis in summed), lanes])
    summed = [axis._replace(right=step) for axis, step in zip(summed, steps)]
    places = strides_of([*(axis.size for axis in others[pieces > 1 :]), count * lanes])
    places.insert(whole.across, places.pop())
    product = Product(left, panels, others, summed)
    if count >= 4 and _is_transposed(product):
        product = _with_left_packed(block, product)
    vectors = [Axis(count, 0, length * lanes), Axis(lanes, 0, 1)]
    sums = _summed(block, product._replace(kept=[*product.kept, *vectors]), needed)
    sizes = (axis.size for axis in whole.kept)
    return block.view(_total(block, sums, pieces), Access.of(zip(sizes, places)))


def _is_transposed(product: Product) -> bool:
    """Whether the left factor's rows lie side by side, and its terms so far apart that they would
    evict one another from the cache."""
    left, _, kept, summed, _ = product
    if not kept or not summed or kept[-1].right or _in_memory(left, *kept[-1][:2]) != 1:
        return False
    is_whole = kept[-1].size % lanes_for(left.type.itemsize) == 0
    is_apart = _in_memory(left, *summed[-1][:2]) * left.type.itemsize >= 1024
    return is_whole and is_apart and _read(product) <= left.size


def _with_left_packed(block: Block, product: Product) -> Product:
    left, panels, (*outer, last), summed, _ = product
    lanes, length = lanes_for(left.type.itemsize), _size(summed)
    batch = [(axis.size, axis.left) for axis in outer if axis.left]
    left = _packed(block, left, 0, batch, [axis[:2] for axis in summed], last[:2])
    strides = iter(strides_of([*(each for each, _ in batch), last.size * length]))
    kept = [axis._replace(left=axis.left and next(strides)) for axis in outer]
    kept += [Axis(last.size // lanes, length * lanes, 0), Axis(lanes, 1, 0)]
    return Product(left, panels, kept, [axis._replace(left=axis.right) for axis in summed])


def _packed(
    block: Block,
    x: Node,
    start: int,
    batch: Sequence[tuple[int, int]],
    terms: Sequence[tuple[int, int]],
    columns: tuple[int, int],
) -> Node:
    """A copy in panels one vector wide, each of which a fold reads from end to end and finds in
    the cache for the next rows. Its axes are the batch, the panel, the term and the lane."""
    lanes, size = lanes_for(x.type.itemsize), columns[0]
    is_turned = _in_memory(x, *columns) != 1
    x = block.view(x, Access.of([*batch, *terms, columns], start))
    groups, length = (math.prod(each for each, _ in axes) for axes in (batch, terms))
    padding = [(0, 0, 0), (0, -size % lanes, 0)]
    x, (_, width) = padded(block, x, [groups * length, size], padding, block.scalar(x.type, 0))
    band = math.gcd(terms[-1][0], _BAND) if terms else 1
    band = length if is_turned and width == size else band
    sizes = (groups, length // band, width // lanes, band, lanes)
    read = Access.of(zip(sizes, (length * width, band * width, lanes, width, 1)))
    written = Access.of(zip(sizes, (length * width, band * lanes, length * lanes, lanes, 1)))
    return block.update(block.blank(x.type, x.size), block.view(x, read), Update(written, x.size))


def _summed(block: Block, product: Product, needed: Node | None = None) -> Node:
    """A product may be left out where it is not `needed`."""
    left, right, kept, summed, start = product
    axes = [*kept, *summed]
    left = block.view(left, Access.of((axis.size, axis.left) for axis in axes))
    right = block.view(right, Access.of(((axis.size, axis.right) for axis in axes), start))
    operands = [needed, left, right] if needed else [left, right]
    products = block.add(Form.MAP, left.type, left.size, operands, ("product",))
    # A vector times a matrix walks down the columns of the matrix.
    is_lone = all(axis.right for axis in kept)
    columns = kept[-1].size if is_lone and kept and kept[-1][1:] == (0, 1) else 1
    zero = block.scalar(left.type, 0)
    return fold_with(block, "add", products, _size(summed), zero, columns=columns)


def _is_symmetric(product: Product) -> bool:
    """Whether it is a large matrix times its own transpose."""
    left, right, kept, summed, start = product
    if (
        start
        or product.size < _LEAST_TO_SKIP
        or len(product.rows) != 1
        or len(product.columns) != 1
    ):
        return False
    *batch, row, column = kept
    if product.rows[0] not in (row, column) or product.columns[0] not in (row, column):
        return False
    lefts = Access.of((n, step) for n, step, _ in (*batch, *product.rows, *summed))
    rights = Access.of((n, step) for n, _, step in (*batch, *product.columns, *summed))
    is_long = min(row.size, _size(summed)) >= 256  # or the mirror costs more than it saves
    return is_long and _unviewed(left, lefts) == _unviewed(right, rights)


def _upper_half(block: Block, batch: int, rows: int, panels: int, lanes: int, length: int) -> Node:
    """For each product, whether its panel reaches the diagonal."""
    row = block.view(block.iota(ElementType.S32, rows), Access.of([(rows, 1), (panels, 0)]))
    panel = block.view(block.iota(ElementType.S32, panels), Access.of([(rows, 0), (panels, 1)]))
    walk = Access.of([(batch, 0), (rows * panels, 1), (lanes * length, 0)])
    return block.view(row < (panel + 1) * lanes, walk)


def _mirrored(block: Block, sums: Node, product: Product) -> Node:
    size = product.kept[-1].size
    batch, line = sums.size // size**2, block.iota(ElementType.S32, size)
    outer, inner = (
        block.view(line, Access.of([(batch, 0), (size, at), (size, 1 - at)])) for at in (1, 0)
    )
    turned = block.view(sums, Access.of([(batch, size**2), (size, 1), (size, size)]))
    is_made = outer >= inner if product.kept[-1].left else outer <= inner
    return is_made.choose(sums, turned)


def _is_masked(product: Product) -> bool:
    """Whether whole stretches of a large left factor are likely to be zero. That is how JAX
    writes a ragged dot for a CPU or a GPU."""
    x = product.left
    while x.form is Form.VIEW or x.detail == ("convert",):
        x = x.operands[0]
    if x.detail != ("select",) or product.size < _LEAST_TO_SKIP or _size(product.columns) < 64:
        return False
    mask, *choices = x.operands
    fillings = (each.operands[0] for each in choices if each.repeats_one)
    has_zero = any(each.is_immediate and not any(each.detail) for each in fillings)
    return has_zero and _is_coarse(mask) and bool(product.summed)


def _is_coarse(mask: Node, depth: int = 3) -> bool:
    """Whether it is made of broadcasts."""
    if mask.form is Form.VIEW and mask.size > mask.operands[0].size:
        return True
    is_derived = depth > 0 and mask.form in (Form.MAP, Form.VIEW)
    return is_derived and all(_is_coarse(each, depth - 1) for each in mask.operands)


def _nonzero_stretches(block: Block, product: Product, width: int) -> Node:
    """For each product, whether its stretch of terms can change the sum. `product` lacks the
    columns, of which there are `width`. Zero times an infinity is a NaN, and so counts."""
    left, right, kept, summed, _ = product
    length = _size(summed)
    counts = range(max(1, min(length // _LEAST_STRETCH, 8)), 0, -1)
    count = next(each for each in counts if summed[0].size % each == 0)
    stretches, *terms = _cut(summed, count)
    # The fold goes along memory, whichever way that runs.
    rows, last = kept[-1] if kept else Axis(1, 0, 0), len(kept)
    is_turned = _in_memory(left, rows.size, rows.left) == 1
    axes = [*kept[:-1], stretches, rows] if is_turned else [*kept, stretches]
    lines = block.view(left, Access.of(axis[:2] for axis in (*axes, *terms)))
    flags = fold_with(block, "or", ~lines.equals(0), length // count)
    if right.type.is_float:
        is_finite = right.apply("is-finite", to=ElementType.PRED)
        flags |= ~fold_with(block, "and", is_finite, right.size)
    places = list(zip((axis.size for axis in axes), strides_of([axis.size for axis in axes])))
    stretch = places.pop(last - is_turned)
    return block.view(flags, Access.of([*places, (width, 0), stretch, (length // count, 0)]))
