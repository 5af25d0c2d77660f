"""Cuckoo hashing: each key has three bins to choose from, and no two keys take the same."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from protocols.crypto.symmetric import Permutations, permuted
from protocols.errors import PartyError

CHOICES = 3


def bins_for(keys: int) -> int:
    """So many that all keys fit, but for a chance of 2^-40. docs/protocol.md has the bound."""
    return CHOICES * -(-(8 * keys // 5 + 512) // CHOICES)


def choices(keys: np.ndarray, bins: int, seed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[choice, key]: a block that names the key in that bin, and the bin. Each has a third of the bins."""
    ciphers, third = Permutations(seed, "bins"), bins // CHOICES
    names = np.stack([permuted(next(ciphers), keys) for _ in range(CHOICES)])
    return names, (names[..., 0] % np.uint64(third)).astype(np.int64) + third * np.arange(CHOICES)[:, None]


def placed(choices: np.ndarray, bins: int) -> np.ndarray:
    """The choice that each key takes. A maximum matching finds a way whenever there is one."""
    edges = np.ones(choices.size, bool), choices.T.ravel(), np.arange(0, choices.size + 1, CHOICES)
    taken = csgraph.maximum_bipartite_matching(sparse.csr_matrix(edges, (choices.shape[1], bins)), "column")
    if (taken < 0).any():
        raise PartyError("the keys did not fit in their bins, which has a chance below 2^-40: run it again")
    return taken // (bins // CHOICES)
