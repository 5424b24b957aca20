"""A logistic curve above chance: accuracy = chance + (1 - chance) * logistic(design @ weights).

statsmodels has no such link, and a bootstrap needs a thousand fits at once.
Shapes: F fits, C cells, W weights.
"""

import numpy as np

_EDGE = 1e-13
_MOST_STEPS = 100
_LONGEST_STEP = 3.0


def _rise(weights: np.ndarray, design: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(weights @ design.T, -30, 30)))


def predict(weights: np.ndarray, design: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Accuracy (F, C) from `weights` (F, W) and `design` (C, W)."""
    return np.clip(floor + (1 - floor) * _rise(weights, design), _EDGE, 1 - _EDGE)


def log_likelihood(accuracy: np.ndarray, n: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """The binomial log-likelihood of each fit, less its constant."""
    accuracy = np.clip(accuracy, _EDGE, 1 - _EDGE)
    return (hits * np.log(accuracy) + (n - hits) * np.log1p(-accuracy)).sum(axis=-1)


def fit(
    design: np.ndarray,
    floor: np.ndarray,
    n: np.ndarray,
    hits: np.ndarray,
    start: np.ndarray,
    ridge: float = 0.0,
) -> np.ndarray:
    """The likeliest weights for each row of `n` and `hits` (F, C), by damped Fisher scoring."""

    def objective(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        penalty = ridge * (weights**2).sum(axis=1)
        return log_likelihood(predict(weights, design, floor), n[rows], hits[rows]) - penalty

    weights = np.array(np.broadcast_to(start, (len(n), design.shape[1])), float)
    moving, damping = np.arange(len(n)), np.ones(len(n))
    best = objective(weights, moving)
    for _ in range(_MOST_STEPS):
        current = weights[moving]
        rise, accuracy = _rise(current, design), predict(current, design, floor)
        slope, variance = (1 - floor) * rise * (1 - rise), accuracy * (1 - accuracy)
        residuals = (hits[moving] - n[moving] * accuracy) * slope
        gradient = (residuals / variance) @ design - 2 * ridge * current
        information = (design.T * (n[moving] * slope**2 / variance)[:, None]) @ design
        information += (2 * ridge + 1e-10) * np.eye(design.shape[1])
        step = np.linalg.solve(information, gradient[..., None])[..., 0]
        shrink = damping[moving] / np.maximum(1, np.abs(step).max(axis=1) / _LONGEST_STEP)
        trial = current + step * shrink[:, None]
        gain = objective(trial, moving) - best[moving]
        weights[moving[gain > 0]] = trial[gain > 0]
        best[moving] += np.maximum(gain, 0)
        bolder = np.minimum(1, 2 * damping[moving])
        damping[moving] = np.where(gain > 0, bolder, damping[moving] / 4)
        if not len(moving := moving[np.abs(gain) > 1e-7]):
            break
    return weights
