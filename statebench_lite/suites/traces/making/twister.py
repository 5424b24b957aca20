"""CPython's `random.Random` (MT19937), compiled, to make upstream's draws fast and bit for bit."""

import math

import numpy as np
from numba import njit

_SIZE = 624
_LOW32 = 0xFFFFFFFF
# For helpers of hot loops that allocate nothing: counting references to their arrays would cost
# more than they do.
small = njit(cache=True, forceinline=True, _nrt=False)  # type: ignore[call-overload]


def seeded(seed: int) -> np.ndarray:
    """The state of `random.Random(seed)`, for a seed below 2**64: 624 words and a read position."""
    # `random.Random(seed).getstate()` as an array takes 88 µs against 8, and a whole short source
    # takes 360.
    return _init_by_array(seed & _LOW32, seed >> 32)


@njit(cache=True)
def _init_by_array(low: int, high: int) -> np.ndarray:
    state = np.empty(_SIZE + 1, np.int64)
    word = 19650218
    for i in range(_SIZE):
        state[i] = word
        word = (1812433253 * (word ^ (word >> 30)) + i + 1) & _LOW32
    i = 1
    word = state[0]
    for turn in range(2 * _SIZE - 1):
        word ^= word >> 30
        if turn < _SIZE:
            key = high + 1 if high and turn & 1 else low
            word = ((state[i] ^ (word * 1664525)) + key) & _LOW32
        else:
            word = ((state[i] ^ (word * 1566083941)) - i) & _LOW32
        state[i] = word
        i = i + 1 if i + 1 < _SIZE else 1
    state[0] = 0x80000000
    state[_SIZE] = _SIZE
    return state


@small
def _refill(state: np.ndarray) -> None:
    for i in range(_SIZE):
        mixed = (state[i] & 0x80000000) | (state[i + 1 if i + 1 < _SIZE else 0] & 0x7FFFFFFF)
        state[i] = (
            state[i + 397 if i < 227 else i - 227] ^ (mixed >> 1) ^ (-(mixed & 1) & 0x9908B0DF)
        )
    state[_SIZE] = 0


@small
def _word(state: np.ndarray) -> int:
    if state[_SIZE] >= _SIZE:
        _refill(state)
    word = state[state[_SIZE]]
    state[_SIZE] += 1
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


@njit(cache=True)
def uniform(state: np.ndarray) -> float:
    """`random()`."""
    high = _word(state) >> 5
    return (high * 67108864.0 + (_word(state) >> 6)) / 9007199254740992.0


@small
def below(state: np.ndarray, bound: int) -> int:
    """`randrange(bound)`, for a bound below 2**32."""
    shift = 32
    while bound >> (32 - shift):
        shift -= 1
    while True:
        draw = _word(state) >> shift
        if draw < bound:
            return draw


@njit(cache=True)
def shuffled(state: np.ndarray, size: int) -> np.ndarray:
    """The order in which `shuffle` leaves `range(size)`."""
    order = np.arange(size)
    for i in range(size - 1, 0, -1):
        j = below(state, i + 1)
        order[i], order[j] = order[j], order[i]
    return order


@njit(cache=True)
def sample(state: np.ndarray, population: int, size: int) -> np.ndarray:
    """`sample(range(population), size)`.

    CPython picks between two methods, and they draw differently.
    """
    chosen = np.empty(size, np.int64)
    pool_limit = 21 + (4 ** math.ceil(math.log(size * 3) / math.log(4)) if size > 5 else 0)
    if population <= pool_limit:
        pool = np.arange(population)
        for i in range(size):
            j = below(state, population - i)
            chosen[i] = pool[j]
            pool[j] = pool[population - i - 1]
        return chosen
    taken = np.zeros(population, np.bool_)
    for i in range(size):
        j = below(state, population)
        while taken[j]:
            j = below(state, population)
        taken[j] = True
        chosen[i] = j
    return chosen


@njit(cache=True)
def pairs_below(state: np.ndarray, count: int, first: int, second: int) -> np.ndarray:
    """`count` rows of `randrange(first), randrange(second)`."""
    drawn = np.empty((count, 2), np.int64)
    for i in range(count):
        drawn[i, 0] = below(state, first)
        drawn[i, 1] = below(state, second)
    return drawn
