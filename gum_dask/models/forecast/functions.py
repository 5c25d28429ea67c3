"""The logarithm and the logistic function in float32, from sums and products alone.

NumPy's own round differently on each instruction set, so a user's chances would depend on the worker that got them.
"""

import numpy as np

from gum_dask.compiled.kernel import frozen, kernel

_LN_2 = np.float32(0.6931472)
# The same in two parts, of which the first has so few bits that its product with an exponent is exact.
_LN_2_HIGH, _LN_2_LOW = np.float32(0.693359375), np.float32(-2.12194440e-4)
_BITS_OF_ROOT_OF_HALF, _FRACTION_BITS, _BIAS = 0x3F3504F3, 23, 127
_LARGEST_LOGIT = np.float32(40)
_ONE = np.float32(1)
_LOG_SERIES = tuple(np.float32(2 / power) for power in (9, 7, 5, 3, 1))
_EXP_SERIES = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))


def logarithm(values: np.ndarray) -> np.ndarray:
    """The values must be positive, and not subnormal."""
    return _logarithms(frozen(np.ascontiguousarray(values, np.float32).ravel())).reshape(values.shape)


def chance_of(logits: np.ndarray) -> np.ndarray:
    return _chances(frozen(np.ascontiguousarray(logits, np.float32).ravel())).reshape(logits.shape)


@kernel
def _logarithms(values: np.ndarray) -> np.ndarray:
    """With value = 2^exponent × rest, and rest near 1, the series of 2 artanh((rest − 1) / (rest + 1))."""
    found = np.empty(len(values), np.float32)
    for at in range(len(values)):
        bits = np.float32(values[at]).view(np.int32)
        exponent = np.int32((bits - _BITS_OF_ROOT_OF_HALF) >> _FRACTION_BITS)
        rest = np.int32(bits - (exponent << _FRACTION_BITS)).view(np.float32)
        ratio, total = (rest - _ONE) / (rest + _ONE), np.float32(0)
        for coefficient in _LOG_SERIES:
            total = total * (ratio * ratio) + coefficient
        found[at] = np.float32(exponent) * _LN_2 + ratio * total
    return found


@kernel
def _chances(logits: np.ndarray) -> np.ndarray:
    """With −logit = exponent × ln 2 + rest, the series of exp(rest)."""
    found = np.empty(len(logits), np.float32)
    for at in range(len(logits)):
        negated = min(max(-logits[at], -_LARGEST_LOGIT), _LARGEST_LOGIT)
        biased = np.int32(negated * (_ONE / _LN_2) + np.float32(_BIAS + 0.5))
        exponent = np.float32(np.int32(biased - _BIAS))
        rest, total = negated - exponent * _LN_2_HIGH - exponent * _LN_2_LOW, np.float32(0)
        for coefficient in _EXP_SERIES:
            total = total * rest + coefficient
        found[at] = _ONE / (_ONE + total * np.int32(biased << _FRACTION_BITS).view(np.float32))
    return found
