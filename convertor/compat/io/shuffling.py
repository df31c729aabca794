"""The order in which CNTK's readers give shuffled sequences, draw for draw."""

from __future__ import annotations

from collections.abc import Iterator

_WORDS, _MIDDLE, _MASK, _LOW = 312, 156, 2**64 - 1, 2**31 - 1


def _mersenne_twister(seed: int) -> Iterator[int]:
    """C++'s `mt19937_64`. Python and NumPy have only the one of 32 bits."""
    state = [seed & _MASK]
    for index in range(1, _WORDS):
        state.append((6364136223846793005 * (state[-1] ^ state[-1] >> 62) + index) & _MASK)
    while True:
        for index in range(_WORDS):
            joined = state[index] & ~_LOW | state[(index + 1) % _WORDS] & _LOW
            state[index] = word = state[(index + _MIDDLE) % _WORDS] ^ joined >> 1 ^ (joined & 1) * 0xB5026F5AA96619E9
            word ^= word >> 29 & 0x5555555555555555
            word ^= word << 17 & 0x71D67FFFEDA60000
            word ^= word << 37 & 0xFFF7EEE000000000
            yield word ^ word >> 43


def shuffled(count: int, seed: int) -> list[int]:
    """The order of the sequences of one chunk."""
    order, draws = list(range(count)), _mersenne_twister(seed)
    for position in range(count):
        other = next(draws) % count
        order[position], order[other] = order[other], order[position]
    return order


def shuffled_chunks(count: int, seed: int, window: int) -> list[int]:
    """The order of sequences that each are a chunk: all are shuffled, and then again within a window of chunks."""
    chunks, draws = shuffled(count, seed), _mersenne_twister(seed)
    starts = [max(min(position - window // 2, count - window), 0) for position in range(count)]
    windows = [range(start, min(start + window, count)) for start in starts]
    order = list(range(count))
    for position, near in enumerate(windows):
        other = near[next(draws) % len(near)]
        while order[other] not in near or order[position] not in windows[other]:
            other = near[next(draws) % len(near)]
        order[position], order[other] = order[other], order[position]
    return [chunks[each] for each in order]
