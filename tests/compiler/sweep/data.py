"""Awkward arrays: ties, zeros, negative and whole numbers. All of them encode exactly."""

import numpy as np


def reals(*values):
    return np.array(values, np.float32)


def integers(*values):
    return np.array(values, np.int32)


POINTS = reals(-40, -7, -2.5, -1, -0.5, -1 / 64, 0, 1 / 64, 0.25, 0.5, 0.875, 1, 1.5, 2, 3, 6, 12.5, 1000)
FEW = reals(-3, -0.5, 0, 0.25, 1, 2, 7.5)
POSITIVE = reals(0.25, 1, 2, 7.5)
FRACTIONS = reals(0, 0.125, 0.5, 0.875, 1)
WHOLE = integers(-(2**31), -100, -7, -1, 0, 1, 2, 6, 31, 2**31 - 1)
SMALL = integers(-7, -1, 0, 1, 2, 6)
TRUTHS = np.array([False, True])

VECTOR = reals(2.5, -1, 0, 2.5, -3, 0, 1)
OTHER = reals(1, -1, 4, 0.5, -3, 2, 0)
ASCENDING = reals(-3, -1, 0, 0, 2.5, 4)
COUNTS = integers(3, 0, 1, 3, 0, 2, 1)
MATRIX = reals([2, -1, 0, 2], [0, 0, -3.5, 1], [2, -1, 0.25, -3.5])
TABLE = integers([2, -1, 0, 2], [0, 0, -3, 1], [2, -1, 7, -3])
MASK = MATRIX > 0
CUBE = np.stack([MATRIX, -MATRIX[::-1]])
SQUARE = reals([0, 2, -1], [3, 1, 0.5], [-3, 0, 2])
DEFINITE = reals([4, -1, 0], [-1, 3, 0.5], [0, 0.5, 2])
INDICES = integers(2, 0, -1, 2)
WAVES = MATRIX + 1j * MATRIX[::-1]
COMPLEX_POINTS = np.complex64([0, 1, -2, 1j, -0.5j, 0.5 + 0.25j, -3 + 4j, -1 - 1j])
