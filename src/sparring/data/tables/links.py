"""How stored rows find the rows that follow them.

A row is stored once, with its own observation only, so that it depends on no other file and goes
without a trace. Its `key` is its episode's hash plus its step, so `key + 1` is where it led.
"""

import numpy as np

INDEX = "tables.json"
"""The blob with a dataset's `spaces`, its `files` in order, and the sizes of its `chunks`."""
KEYS = ("key", "digest", "role")
"""The columns of the blobs `keys/N`. The others are in `rows/N`."""
SEEN, GOES_ON, ENDS, BAD = range(4)
"""Roles: only an observation; a step that needs the next row; a last step; one that is not kept."""


def mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's hash of each integer."""
    x = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def hashed(texts: list[str]) -> np.ndarray:
    """Each text's hash is the sum of those of its characters, each mixed with its position."""
    lengths = np.fromiter(map(len, texts), int, len(texts))
    ends = lengths.cumsum()
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
    positions = np.arange(len(codes)) - np.repeat(ends - lengths, lengths)
    sums = np.cumsum(np.insert(mixed(codes + (positions << 32)), 0, 0))
    return mixed(sums[ends] - sums[ends - lengths])


def successors(key: np.ndarray, digest: np.ndarray, file: np.ndarray) -> np.ndarray:
    """The place of each row's next one, or -1. The rows are in the order of their files.

    A row's own file is tried first, since each day's file may number its episodes from 0.
    """
    own, anywhere = _linked(key + mixed(file), digest), _linked(key, digest)
    # In a file that is in order, an earlier row may belong to yesterday's episode of that name.
    back = (own >= 0) & (own < np.arange(len(own)))
    in_order = 4 * np.bincount(file, back) <= np.bincount(file, own >= 0)
    return np.where((own < 0) | (back & in_order[file]), anywhere, own)


def _linked(key: np.ndarray, digest: np.ndarray) -> np.ndarray:
    """Rows that share a key but differ belong to episodes that cannot be told apart."""
    keys, example, group = np.unique(key, return_index=True, return_inverse=True)
    clear = np.ones(len(keys), bool)
    clear[group[digest != digest[example][group]]] = False
    following = np.full(len(keys), -1)
    following[:-1] = np.where((np.diff(keys) == 1) & clear[:-1] & clear[1:], example[1:], -1)
    return following[group]
