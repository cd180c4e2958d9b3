"""Takes the best chains out of a pool of boxes, one after another, without searching again.

Each box knows the best chain that ends in it, and that chain's box in the frame before: its
parent. Taking a chain only lowers sums, and only those of the descendants of the boxes that left,
so those alone are worked out again. A tournament tree over the sums gives the next best chain.
"""

import numpy as np
from numpy.typing import NDArray

from tubelet_server.boxes import Floats, Indices, corners, iou
from tubelet_server.compiling import compiled_part

Sums = NDArray[np.float64]

NONE = -1
_TAKEN = -1.0  # in place of the sum of a box that has left the pool
# The columns of the table that the search keeps, with a row for each box.
_PARENT, _CHILD, _SIBLING, _FIRST, _LAST = range(5)


@compiled_part
def find_chains(
    boxes: Floats,
    gains: Sums,
    steps: Indices,
    link_iou: np.float32,
    suppress_iou: np.float32,
    stop_at_single: bool,
    heads: Indices,
    owners: Indices,
) -> None:
    """Search one class. Ties go to the lower index, so runs repeat.

    boxes: (N, 4), by step and then by x1; quickest in column order. Boxes link only to those of
        the step before.
    gains: (N,), what each box adds to a chain's sum.
    stop_at_single: stop once the best chain is one box, as the paper does, or else pass it over.
    heads: (N,), receives the index of the first box of each box's chain, or NONE.
    owners: (N,), receives the index of the chain's box that took it out of the pool, or NONE.
    """
    count = len(gains)
    table = np.empty((count, 5), np.int64)
    sums = np.empty(count, np.float64)
    starts = np.empty(count + 1, np.int64)  # where each step's boxes begin
    levels = np.empty(count, np.int64)  # each box's index into `starts`
    level = -1
    for box in range(count):
        if box == 0 or steps[box] != steps[box - 1]:
            level += 1
            starts[level] = box
        levels[box] = level
        heads[box] = owners[box] = table[box, _CHILD] = NONE
        first = last = 0
        if level > 0 and steps[starts[level - 1]] == steps[box] - 1:
            first, last = _reach(boxes, box, starts[level - 1], starts[level], link_iou)
        table[box, _FIRST], table[box, _LAST] = first, last
        sums[box] = gains[box] + _adopt(boxes, sums, table, box, link_iou)
    starts[level + 1] = count

    tree = np.empty(2 * count, np.int64)
    for node in range(2 * count - 1, 0, -1):
        is_leaf = node >= count
        tree[node] = node - count if is_leaf else _better(sums, tree[2 * node], tree[2 * node + 1])

    chain = np.empty(level + 1, np.int64)  # from its last box to its first
    lowered = np.empty(count, np.int64)  # a queue, in step order, of boxes whose sums fell
    while sums[tree[1]] > 0:
        length, box = 0, tree[1]
        while box != NONE:
            chain[length], box = box, table[box, _PARENT]
            length += 1
        if length == 1:
            if stop_at_single:
                return
            _lower(sums, tree, chain[0], _TAKEN)
            continue

        head, done, queued = chain[length - 1], 0, 0
        while length > 0 or done < queued:
            before = queued  # lowered[done:before] lie in the step before this one
            if length > 0:
                length -= 1
                member = chain[length]
                heads[member], level = head, levels[member]
                first, last = _reach(boxes, member, starts[level], starts[level + 1], suppress_iou)
                for box in range(first, last):
                    if sums[box] != _TAKEN and (
                        box == member
                        or iou(corners(boxes, member), corners(boxes, box)) > suppress_iou
                    ):
                        _lower(sums, tree, box, _TAKEN)
                        owners[box], lowered[queued] = member, box
                        queued += 1
            for position in range(done, before):
                parent = lowered[position]
                box, table[parent, _CHILD] = table[parent, _CHILD], NONE
                while box != NONE:
                    sibling = table[box, _SIBLING]
                    if sums[box] != _TAKEN:
                        total = gains[box] + _adopt(boxes, sums, table, box, link_iou)
                        if total < sums[box]:
                            _lower(sums, tree, box, total)
                            lowered[queued] = box
                            queued += 1
                    box = sibling
            done = before


@compiled_part
def _reach(
    boxes: Floats, box: int, start: int, stop: int, threshold: np.float32
) -> tuple[int, int]:
    """Narrow rows `start:stop`, which are in x1 order, to those that could overlap `box` enough."""
    slack = (boxes[box, 2] - boxes[box, 0]) * (1.001 - threshold)
    first = _bisect(boxes, start, stop, boxes[box, 0] - slack / threshold)
    return first, _bisect(boxes, first, stop, boxes[box, 0] + slack)


@compiled_part
def _bisect(boxes: Floats, start: int, stop: int, x1: float) -> int:
    """Return the first row at or right of `x1`. Comparisons are added up, and never branched on."""
    length = stop - start
    while length > 0:
        half = (length + 1) >> 1
        start += half * int(boxes[np.uint64(start + half - 1), 0] < x1)
        length -= half
    return start


@compiled_part
def _adopt(boxes: Floats, sums: Sums, table: Indices, box: int, link_iou: np.float32) -> float:
    """Make `box` a child of the best box that links to it, and return that box's sum, or 0."""
    own, parent, best = corners(boxes, box), NONE, 0.0
    # This loop is vectorised: it has no branch, its indices cannot be negative, and it takes its
    # maximum over the sums' bits, which are in the same order as the sums.
    first, last = np.uint64(table[box, _FIRST]), np.uint64(table[box, _LAST])
    bits, top = sums.view(np.int64), 0
    for other in range(first, last):
        top = max(top, bits[other] if iou(own, corners(boxes, other)) > link_iou else 0)
    for other in range(first, last if top else first):
        if bits[other] == top and iou(own, corners(boxes, other)) > link_iou:
            parent, best = int(np.int64(other)), sums[other]
            break
    table[box, _PARENT] = parent
    if parent != NONE:
        table[box, _SIBLING], table[parent, _CHILD] = table[parent, _CHILD], box
    return best


@compiled_part
def _better(sums: Sums, a: int, b: int) -> int:
    return a if sums[a] > sums[b] or (sums[a] == sums[b] and a < b) else b


@compiled_part
def _lower(sums: Sums, tree: Indices, box: int, total: float) -> None:
    """Lower a sum, and replay only the matches that the box had won."""
    sums[box] = total
    node = (box + len(sums)) >> 1
    while node > 0 and tree[node] == box:
        tree[node] = _better(sums, tree[2 * node], tree[2 * node + 1])
        node >>= 1
