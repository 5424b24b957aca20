"""x50: the length at which accuracy is halfway between chance and perfect."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from statebench_lite.records import Row
from statebench_lite.stats import logistic
from statebench_lite.stats.groups import Names, Replies, grouped
from statebench_lite.stats.intervals import per_group, tallies

_RESAMPLES = 1_000
_MOST_LENGTHS = 60
_POOR_FIT = 0.01
FEWEST_ITEMS = 20
COLUMNS: Row = {
    **dict.fromkeys(("x50", "x50_low", "x50_high"), pl.Float64),
    "x50_bound": pl.String,
    "poor_fit": pl.Boolean,
}


@dataclass
class _Cells:
    """A group's replies, added up for each length and chance level."""

    logs: np.ndarray  # of the lengths
    floor: np.ndarray
    n: np.ndarray
    hits: np.ndarray

    @property
    def design(self) -> np.ndarray:
        return np.column_stack([np.ones(len(self.logs)), self.logs - self.logs.mean()])

    def margins(self) -> np.ndarray:
        """How many replies above or below halfway each length is, from the shortest on."""
        at_length = np.unique(self.logs, return_inverse=True)[1]
        return np.bincount(at_length, self.hits - self.n * (1 + self.floor) / 2)

    def best_fit(self) -> np.ndarray:
        """The intercept and slope. The likelihood can have several peaks, so it has many starts."""
        design = self.design
        centres = np.linspace(design[:, 1].min(), design[:, 1].max(), 4)
        guesses = [(steepness * centre, -steepness) for steepness in (0.5, 3) for centre in centres]
        starts = np.array(guesses)
        n, hits = (np.tile(values, (len(starts), 1)) for values in (self.n, self.hits))
        fits = logistic.fit(design, self.floor, n, hits, starts)
        predicted = logistic.predict(fits, design, self.floor)
        return fits[logistic.log_likelihood(predicted, self.n, self.hits).argmax()]

    def crossings(self, fits: np.ndarray) -> np.ndarray:
        """The log length at which each curve is halfway, which is infinite if it does not fall."""
        intercept, slope = fits.T
        falls = slope < 0
        offset = np.where(falls, -intercept / np.where(falls, slope, 1), np.sign(intercept) * 1e9)
        return offset + self.logs.mean()

    def measured(self, log_length: float) -> float | None:
        """The length, if it lies among the measured ones."""
        is_inside = self.logs.min() - 1e-9 <= log_length <= self.logs.max() + 1e-9
        return float(np.exp(log_length)) if is_inside else None


def _resampled(
    counted: pl.DataFrame, cells: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each cell's n and hits in every bootstrap sample, and a source's mean rows in a cell."""
    n, hits = np.zeros((2, _RESAMPLES, cells))
    sums = pl.col("n", "hits").sum()
    alone = counted.filter(pl.col("source_id").is_null()).group_by("cell").agg(sums).sort("cell")
    for cell, size, right in alone.rows():
        n[:, cell], hits[:, cell] = size, rng.binomial(round(size), right / size, _RESAMPLES)
    totals = counted.drop_nulls("source_id").group_by("source_id", "cell").agg(sums).sort("cell")
    by_source = totals.group_by("source_id").agg("cell", "n", "hits")
    patterns = by_source.group_by("cell", "n", "hits").len()
    # Sources that span the same cells are resampled among themselves.
    strata: dict[tuple[int, ...], list] = {}
    for spanned, *pattern in sorted(patterns.rows()):
        strata.setdefault(tuple(spanned), []).append(pattern)
    for spanned, members in strata.items():
        sizes, rights, repeats = map(np.array, zip(*members, strict=True))
        weights = rng.multinomial(repeats.sum(), repeats / repeats.sum(), _RESAMPLES)
        n[:, spanned] += weights @ sizes
        hits[:, spanned] += weights @ rights
    return n, hits, float(totals.select(pl.col("n").mean()).item() or 1)


def _with_cells(counted: pl.DataFrame) -> tuple[pl.DataFrame, _Cells]:
    """The rows with the number of their `cell`. Very many lengths first go into narrow bins."""
    counted = counted.with_columns(x=pl.col("length").log(), chance=pl.col("chance").fill_null(0))
    if counted["length"].n_unique() > _MOST_LENGTHS:
        narrow_bin = (pl.col("x") / (pl.max("x") - pl.min("x")) * _MOST_LENGTHS).round()
        mean_x = (pl.col("x") * pl.col("n")).sum() / pl.col("n").sum()
        counted = counted.with_columns(mean_x.over(narrow_bin).round(9))
    cells = counted.group_by("x", "chance").agg(pl.col("n", "hits").sum())
    cells = cells.sort("x", "chance").with_row_index("cell")
    numbered = counted.join(cells["x", "chance", "cell"], ["x", "chance"])
    return numbered, _Cells(*(cells[name].to_numpy() for name in ("x", "chance", "n", "hits")))


def _misfits(
    cells: _Cells, fitted: np.ndarray, n: np.ndarray, hits: np.ndarray, rows_a_source: float
) -> bool:
    """A test of the deviance, allowing for shared sources. `n` and `hits` are the bootstrap's."""
    from scipy.special import chdtrc

    observed = cells.hits / cells.n
    saturated, reached = (
        logistic.log_likelihood(curve, cells.n, cells.hits) for curve in (observed, fitted)
    )
    plain_variance = (cells.hits * (1 - observed)).sum()
    variance = (hits - n * observed).var(axis=0).sum()
    inflation = np.clip(variance / max(plain_variance, 1e-9), 1, rows_a_source)
    freedom, deviance = len(cells.n) - 2, 2 * (saturated - reached) / inflation
    return freedom > 0 and chdtrc(freedom, deviance) < _POOR_FIT


def _estimate(counted: pl.DataFrame) -> Row:
    counted = counted.filter(pl.col("length") > 0)
    named = pl.struct("source_id", "length").filter(pl.col("source_id").is_not_null()).n_unique()
    unnamed = pl.col("n").filter(pl.col("source_id").is_null()).sum()
    if counted.select(named + unnamed).item() < FEWEST_ITEMS:
        return {}
    above = {"x50_bound": f"above {counted['length'].max()!s}"}
    below = {"x50_bound": f"below {counted['length'].min()!s}"}
    counted, cells = _with_cells(counted)
    margins = cells.margins()
    if (margins > 0).all() or (margins < 0).all() or len(margins) < 2:
        return above if margins[0] > 0 else below

    best = cells.best_fit()
    fitted, falls = logistic.predict(best, cells.design, cells.floor), best[1] < 0
    n, hits, rows_a_source = _resampled(counted, len(cells.n), np.random.default_rng(0))
    poor_fit = bool(not falls or _misfits(cells, fitted, n, hits, rows_a_source))
    centre = cells.crossings(best[None])[0]
    if cells.measured(centre) is None:  # a bound stands only if the data at that end bear it out
        bound, borne_out = (
            (above, margins[-1] >= 0) if centre > cells.logs.max() else (below, margins[0] <= 0)
        )
        return bound | {"poor_fit": poor_fit} if falls and borne_out else {"poor_fit": True}

    gentler_start = best / max(1, -best[1] / 4)
    fits = logistic.fit(cells.design, cells.floor, n, hits, gentler_start)
    low, high = np.quantile(cells.crossings(fits), [0.02, 0.98])
    rise = (fitted - cells.floor) / (1 - cells.floor)
    # A cliff: any point between its two sides fits as well.
    if len(set(cells.logs[(rise > 0.01) & (rise < 0.99)])) < 2:
        low = min(low, cells.logs[rise >= 0.99].max(initial=cells.logs.min()))
        high = max(high, cells.logs[rise <= 0.01].min(initial=cells.logs.max()))
    found = {"x50": centre, "x50_low": low, "x50_high": high}
    return {name: cells.measured(value) for name, value in found.items()} | {"poor_fit": poor_fit}


def x50(frame: Replies, by: Names = ()) -> pl.DataFrame:
    """Fits accuracy = chance + (1 - chance) * logistic(a + b * log length) for each group.

    Nothing is extrapolated. Where the data do not cross halfway, `x50` is empty and `x50_bound`
    says on which side it lies. An end of the interval outside the measured lengths is empty too.
    Fewer than 20 items give neither.
    """
    frame, by = grouped(frame, by)
    frame = frame if "chance" in frame.columns else frame.with_columns(chance=0.0)
    counted = tallies(frame, keep=[*by, "length", "chance"]).cast({"chance": pl.Float64})
    return per_group(counted, by, _estimate, COLUMNS)
