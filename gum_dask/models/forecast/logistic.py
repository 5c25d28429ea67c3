"""Weighted logistic regression with a few features. It is here because the forecast must work without any extra."""

import numpy as np

RIDGE = 3.0  # on standardized features; it matters only where there are few events
MAX_STEPS = 50


def fit_logistic(features: np.ndarray, happened: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The intercept, then a coefficient for each row of `features` (n_features, n_examples). By Newton's method."""
    n_happened = weights @ happened
    base_rate = (n_happened + 0.5) / (weights.sum() + 1)
    coefficients = np.r_[np.log(base_rate / (1 - base_rate)), np.zeros(len(features))]
    if not 0 < n_happened < weights.sum():  # nothing to tell apart
        return coefficients
    means, spreads = features.mean(axis=1, dtype=float), np.maximum(features.std(axis=1, dtype=float), 1e-3)
    design = np.vstack([np.ones(len(weights)), (features - means[:, None]) / spreads[:, None]])
    ridge = np.r_[0, np.full(len(features), RIDGE)]

    def loss_at(trial: np.ndarray) -> float:
        logits = trial @ design
        return float(weights @ (np.logaddexp(0, logits) - happened * logits) + ridge @ trial**2 / 2)

    loss = loss_at(coefficients)
    for _ in range(MAX_STEPS):
        chances = 1 / (1 + np.exp(-(coefficients @ design).clip(-40, 40)))
        gradient = design @ (weights * (chances - happened)) + ridge * coefficients
        scaled = design * np.sqrt(weights * chances * (1 - chances))
        step = np.linalg.solve(scaled @ scaled.T + np.diag(ridge + 1e-9), gradient)
        if gradient @ step < 1e-3:
            break
        while (new_loss := loss_at(coefficients - step)) > loss:  # a full step overshoots where events are rare
            step /= 2
        coefficients, loss = coefficients - step, new_loss
    slopes = coefficients[1:] / spreads
    return np.r_[coefficients[0] - slopes @ means, slopes]
