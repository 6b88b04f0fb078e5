"""The few sizes that arrays are padded to. Each size that is used has to be compiled."""

import math
from collections.abc import Hashable
from functools import lru_cache

# Multiples of a vector's 16 lanes. They are closer where a step is dense, and costs the cube of p.
COLUMNS = (32, 64, 96, 112, 128, 160, 256, 384, 512, 768, 1024)
# A table is padded to at least this many cells, which cost about a millisecond for each fold.
FEWEST_CELLS = 2**15
# Up to this many its rows are padded to a power of 2, and beyond that by an eighth at most.
DOUBLED_CELLS = 2**20
# A point of a grid that is never solved costs nothing.
SHORTEST_GRID = 32
# The blocks for each column that a pattern of a few tables has at least: for about 40 neighbours.
BLOCKS_OF_A_FEW = 6
# A size that follows the data gets this much room to spare.
HEADROOM = 1.2
# It is used again for data that fill at least this share of it, or in a later batch its square.
LEAST_FILLED = 0.5


def round_up(size: float, bits: int = 1) -> int:
    """The next whole number that has so many significant binary digits."""
    size = max(math.ceil(size), 1)
    unit = 1 << max(size.bit_length() - bits, 0)
    return -(-size // unit) * unit


_batches_ended = 0


def end_batch() -> None:
    global _batches_ended
    _batches_ended += 1


@lru_cache(1024)
def _history(job: Hashable) -> tuple[int, set[float]]:
    """The batch in which the job was first seen, and the sizes that it has used."""
    return _batches_ended, set()


def reusable(needed: float, least: float, job: Hashable) -> float:
    """A size of at least `needed`: one that this job has compiled already, if that is near.

    A job's first batch leaves room above all that it needs, so that later ones compile nothing.
    """
    first_batch, used = _history(job)
    new = first_batch == _batches_ended
    smallest = HEADROOM * needed if new and needed > least else needed
    largest = max(needed / (LEAST_FILLED if new else LEAST_FILLED**2), least)
    fitting = [size for size in list(used) if smallest <= size <= largest]
    size = min(fitting, default=max(least, round_up(4 * HEADROOM * needed, 3) / 4))
    used.add(size)
    return size


def columns(p: int) -> int:
    return next((size for size in COLUMNS if size >= p), round_up(p, 4))


def rows(n: int, p: int, coarse: bool) -> int:
    doubled = round_up(max(n, FEWEST_CELLS / p))
    return doubled if coarse and doubled * p <= DOUBLED_CELLS else round_up(n, 4)
