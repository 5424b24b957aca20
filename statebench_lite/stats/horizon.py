"""x50: the length at which accuracy is halfway between chance and perfect."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from statebench_lite.records import Row
from statebench_lite.stats.intervals import per_group, tallies

_RESAMPLES = 1_000
_MOST_LENGTHS = 60
_POOR_FIT = 0.01
COLUMNS: Row = {
    **dict.fromkeys(("x50", "x50_low", "x50_high"), pl.Float64),
    "x50_bound": pl.String,
    "poor_fit": pl.Boolean,
}


def _curve(theta: np.ndarray, x: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rise = 1 / (1 + np.exp(-np.clip(theta[:, :1] + theta[:, 1:] * x, -30, 30)))
    return np.clip(floor + (1 - floor) * rise, 1e-13, 1 - 1e-13), (1 - floor) * rise * (1 - rise)


def _log_likelihood(p: np.ndarray, n: np.ndarray, hits: np.ndarray) -> np.ndarray:
    return (hits * np.log(p) + (n - hits) * np.log1p(-p)).sum(axis=-1)


def fit(x: np.ndarray, floor: np.ndarray, n: np.ndarray, hits: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Unpenalised maximum likelihood by Fisher scoring, for every row of `n` and `hits` at once."""
    theta = np.array(np.broadcast_to(start, (len(n), 2)))
    best, damping = _log_likelihood(_curve(theta, x, floor)[0], n, hits), np.ones(len(n))
    active = np.arange(len(n))
    for _ in range(100):
        p, slope = _curve(theta[active], x, floor)
        residual, weight = (hits[active] - n[active] * p) * slope / (p * (1 - p)), n[active] * slope**2 / (p * (1 - p))
        g0, g1, h00, h01, h11 = residual.sum(1), residual @ x, weight.sum(1) + 1e-12, weight @ x, weight @ x**2 + 1e-12
        step = (
            np.column_stack([h11 * g0 - h01 * g1, h00 * g1 - h01 * g0]) / np.maximum(h00 * h11 - h01**2, 1e-30)[:, None]
        )
        trial = theta[active] + step * (damping[active] / np.maximum(1, np.abs(step).max(1) / 3))[:, None]
        gain = _log_likelihood(_curve(trial, x, floor)[0], n[active], hits[active]) - best[active]
        theta[active[gain > 0]] = trial[gain > 0]
        best[active] += np.maximum(gain, 0)
        damping[active] = np.where(gain > 0, np.minimum(1, 2 * damping[active]), damping[active] / 4)
        if not len(active := active[np.abs(gain) > 1e-7]):
            break
    return theta


def _resampled(counted: pl.DataFrame, cells: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """Each cell's n and hits in every bootstrap sample, and the mean rows a source has in a cell."""
    n, hits = np.zeros((2, _RESAMPLES, cells))
    alone = counted.filter(pl.col("source_id").is_null()).group_by("cell").agg(pl.col("n", "hits").sum()).sort("cell")
    for cell, size, right in alone.rows():
        n[:, cell], hits[:, cell] = size, rng.binomial(round(size), right / size, _RESAMPLES)
    totals = counted.drop_nulls("source_id").group_by("source_id", "cell").agg(pl.col("n", "hits").sum()).sort("cell")
    patterns = totals.group_by("source_id").agg("cell", "n", "hits").group_by("cell", "n", "hits").len()
    strata: dict[tuple[int, ...], list] = {}  # sources that span the same cells are resampled among themselves
    for spanned, *pattern in sorted(patterns.rows()):
        strata.setdefault(tuple(spanned), []).append(pattern)
    for spanned, members in strata.items():
        sizes, rights, repeats = map(np.array, zip(*members, strict=True))
        weights = rng.multinomial(repeats.sum(), repeats / repeats.sum(), _RESAMPLES)
        n[:, spanned] += weights @ sizes
        hits[:, spanned] += weights @ rights
    return n, hits, float(totals.select(pl.col("n").mean()).item() or 1)


def _estimate(counted: pl.DataFrame) -> Row:
    from scipy.special import chdtrc

    counted = counted.filter(pl.col("length") > 0).with_columns(
        x=pl.col("length").log(), chance=pl.col("chance").fill_null(0)
    )
    if counted.is_empty():
        return {}
    shortest, longest = counted.select(low=pl.col("length").min(), high=pl.col("length").max()).row(0)
    if counted["length"].n_unique() > _MOST_LENGTHS:
        step = (pl.col("x") / np.log(longest / shortest) * _MOST_LENGTHS).round()
        counted = counted.with_columns(((pl.col("x") * pl.col("n")).sum() / pl.col("n").sum()).over(step).round(9))
    cells = counted.group_by("x", "chance").agg(pl.col("n", "hits").sum()).sort("x", "chance").with_row_index("cell")
    logs, floor, n, hits = (cells[name].to_numpy() for name in ("x", "chance", "n", "hits"))
    lengths, position = np.unique(logs, return_inverse=True)
    margin = np.bincount(position, hits - n * (1 + floor) / 2)  # above or below halfway, at each length
    above, below = {"x50_bound": f"above {longest}"}, {"x50_bound": f"below {shortest}"}
    if (margin > 0).all() or (margin < 0).all() or len(lengths) < 2:
        return above if margin[0] > 0 else below

    x = logs - logs.mean()
    starts = np.array([(slope * centre, -slope) for slope in (0.5, 3) for centre in np.linspace(x.min(), x.max(), 4)])
    fits = fit(x, floor, np.tile(n, (len(starts), 1)), np.tile(hits, (len(starts), 1)), starts)
    theta = fits[_log_likelihood(_curve(fits, x, floor)[0], n, hits).argmax()]
    p = _curve(theta[None], x, floor)[0][0]
    sample_n, sample_hits, rows_a_source = _resampled(
        counted.join(cells["x", "chance", "cell"], ["x", "chance"]), len(n), np.random.default_rng(0)
    )
    deviance = 2 * (_log_likelihood(np.clip(hits / n, 1e-13, 1 - 1e-13), n, hits) - _log_likelihood(p, n, hits))
    plain_variance = (hits * (n - hits) / n).sum()
    inflation = np.clip(
        (sample_hits - sample_n * hits / n).var(axis=0).sum() / max(plain_variance, 1e-9), 1, rows_a_source
    )
    poor = bool(theta[1] >= 0 or (len(n) > 2 and chdtrc(len(n) - 2, deviance / inflation) < _POOR_FIT))

    def crossing(thetas: np.ndarray) -> np.ndarray:  # a curve that does not fall crosses nowhere
        falling = thetas[:, 1] < 0
        return (
            np.where(falling, -thetas[:, 0] / np.where(falling, thetas[:, 1], 1), np.sign(thetas[:, 0]) * 1e9)
            + logs.mean()
        )

    def within(log_length: float) -> float | None:
        return float(np.exp(log_length)) if lengths[0] - 1e-9 <= log_length <= lengths[-1] + 1e-9 else None

    centre = crossing(theta[None])[0]
    if within(centre) is None:
        return {"poor_fit": poor} | ({} if theta[1] >= 0 else above if centre > lengths[-1] else below)
    low, high = np.quantile(crossing(fit(x, floor, sample_n, sample_hits, theta / max(1, -theta[1] / 4))), [0.02, 0.98])
    rise = (p - floor) / (1 - floor)
    if len(set(logs[(rise > 0.01) & (rise < 0.99)])) < 2:  # a cliff: any point between its two sides fits as well
        low, high = (
            min(low, logs[rise >= 0.99].max(initial=lengths[0])),
            max(high, logs[rise <= 0.01].min(initial=lengths[-1])),
        )
    return {"x50": within(centre), "x50_low": within(low), "x50_high": within(high), "poor_fit": poor}


def x50(frame: pl.DataFrame, by: Sequence[str] = ()) -> pl.DataFrame:
    """Fits accuracy = chance + (1 - chance) * logistic(a + b * log length) for each group.

    Nothing is extrapolated. Where the data do not cross halfway, `x50` is empty and `x50_bound` says on which side
    it lies; an end of the interval that lies outside the measured lengths is empty too.
    """
    frame = frame if "chance" in frame.columns else frame.with_columns(chance=0.0)
    counted = tallies(frame, keep=[*by, "length", "chance"]).cast({"chance": pl.Float64})
    return per_group(counted, by, _estimate, COLUMNS)
