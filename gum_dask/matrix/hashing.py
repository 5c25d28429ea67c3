"""Random numbers that are hashed from a seed and a position or an id, so that no draw depends on the blocks."""

import numpy as np


def hashed_uniform(seed: int, positions: np.ndarray) -> np.ndarray:
    """A number in (0, 1) for each row position (SplitMix64). A sample drawn from these ignores block boundaries."""
    offset = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    mixed = mixed_bits(positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + offset)
    return ((mixed >> np.uint64(12)) + 0.5) / 2.0**52


def mixed_bits(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's last step: every bit of each uint64 affects every bit of its result."""
    mixed = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))
