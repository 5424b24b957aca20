"""Models of what makes a reply wrong: the report's regression, a slip rate, and predictors."""

import warnings
from collections.abc import Sequence

import numpy as np
import polars as pl

from statebench_lite.errors import InputError
from statebench_lite.records import ARCHITECTURES, FAMILIES, FAMILY_LABELS, Row, derive_seed
from statebench_lite.stats import logistic
from statebench_lite.stats.groups import APART, Names, Replies, grouped, in_order
from statebench_lite.stats.intervals import Z, per_group, tallies

PREDICTORS = {
    "length": "length",
    "dependency depth": "max_dependency_length",
    "sensitivity coverage": "sensitivity_coverage",
    "relevant statements": "relevant_statements",
}
_REPORT_TERMS = ("max_dependency_length", "token_length", "num_assignments", "num_filler_lines")
_REFERENCES = {"architecture": ARCHITECTURES["transformer-rope"], "family": FAMILIES[0]}
_LEAST_OWN_SHARE = 0.001  # a variance inflation of 1,000, past which odds ratios run away
_FOLDS = 5
FEWEST_SOURCES = 20
_SLIPS = np.geomspace(1e-8, 0.99, 1_500)


def _indicators(frame: pl.DataFrame, factor: str, levels: list) -> dict[str, np.ndarray]:
    return {f"{factor}: {level}": (frame[factor] == level).to_numpy() * 1.0 for level in levels}


def _own_share(values: np.ndarray, others: list[np.ndarray]) -> float:
    """The share of the values' variance that the other columns do not explain."""
    design = np.column_stack(others)
    return (values - design @ np.linalg.lstsq(design, values, rcond=None)[0]).var() / values.var()


def regression_table(
    frame: pl.DataFrame, factors: Sequence[str] = ("architecture", "family")
) -> tuple[pl.DataFrame, Row]:
    """The report's logistic regression, clustered by source: its terms, and facts about the fit.

    A term that does not vary, or nearly repeats the others, is left out and named under `dropped`.
    A level that is always right or always wrong has no finite odds ratio, so it is left out too,
    and named under `separated`.
    """
    frame = frame.drop_nulls(["correct", *factors])
    separated, references = [], []
    for factor in [*factors] * len(factors):  # dropping a level can separate another factor's
        varies = pl.col("correct").n_unique().over(factor) > 1
        separated += [
            f"{factor}: {level}" for level in sorted(frame.filter(~varies)[factor].unique())
        ]
        frame = frame.filter(varies)
    if frame["correct"].n_unique() < 2:
        raise InputError("a regression needs both right and wrong replies")
    terms = {"intercept": np.ones(frame.height)}
    for factor in factors:
        reference = _REFERENCES.get(factor, "").lower()
        levels = sorted(frame[factor].unique())
        levels.sort(key=lambda level: not str(level).lower().startswith(reference))
        references.append(f"{factor}: {levels[0]}")
        terms |= _indicators(frame, factor, levels[1:])
    dropped = []
    for name in _REPORT_TERMS:
        values = frame[name].cast(pl.Float64).to_numpy() if name in frame else np.full(1, np.nan)
        logs = np.log1p(values)
        if logs.std() > 1e-9 and _own_share(logs, list(terms.values())) > _LEAST_OWN_SHARE:
            terms[f"log(1 + {name}), standardised"] = (logs - logs.mean()) / logs.std()
        else:
            dropped.append(name)
    table, facts = _clustered_logit(frame, terms)
    return table, facts | {"references": references, "separated": separated, "dropped": dropped}


def report_regression(frame: Replies) -> pl.DataFrame:
    """`regression_table` for people to read: its terms, and then a line for each fact of the fit.

    Each origin, mode and suite of a selection has a fit of its own, which `results` then names.
    Each variant of an architecture is a level of its own.
    """
    if isinstance(frame, pl.DataFrame):
        return _readable_fit(frame)
    rows = frame.rows.filter(stored_as="results")
    if "variant" in frame.apart:
        variant = pl.when(pl.col("variant").n_unique().over("architecture", "origin") > 1)
        detail = variant.then(pl.format(" ({})", "variant"))
        rows = rows.with_columns(pl.col("architecture") + detail.fill_null(""))
    kinds = [x for x in frame.apart if x in APART and x != "variant" and rows[x].n_unique() > 1]
    if not kinds:
        return _readable_fit(rows)
    fits = [
        _readable_fit(own).select(pl.lit(", ".join(map(str, kind))).alias("results"), pl.all())
        for kind, own in rows.sort(kinds).partition_by(kinds, as_dict=True).items()
    ]
    return pl.concat(fits, how="diagonal")


def _readable_fit(frame: pl.DataFrame) -> pl.DataFrame:
    family = pl.col("family").replace(FAMILY_LABELS)
    rows = frame.with_columns(pl.col("correct").cast(pl.Boolean), family)
    try:
        tokens = pl.coalesce("token_length", "input_tokens")
        terms, facts = regression_table(rows.with_columns(token_length=tokens))
    except InputError as error:
        return pl.DataFrame({"term": [f"Nothing to fit: {error}."]})
    notes = [f"{level} (reference)" for level in facts["references"]]
    notes += [f"{level} (left out: always right or always wrong)" for level in facts["separated"]]
    notes += [
        f"{name} (left out: it is constant, or nearly repeats other terms)"
        for name in facts["dropped"]
    ]
    notes.append(
        f"{facts['observations']:,} replies to {facts['sources']:,} sources; "
        f"AIC {facts['aic']:,.0f}"
    )
    return pl.concat([terms, pl.DataFrame({"term": notes})], how="diagonal")


def _clustered_logit(frame: pl.DataFrame, terms: dict[str, np.ndarray]) -> tuple[pl.DataFrame, Row]:
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    source = pl.coalesce("source_id", pl.int_range(pl.len()).cast(pl.String))
    clusters = frame.select(source.rank("dense")).to_series()
    design = np.column_stack(list(terms.values()))
    model = GLM(frame["correct"].to_numpy() * 1.0, design, Binomial())
    with warnings.catch_warnings(), np.errstate(over="ignore"):
        warnings.simplefilter("ignore")  # a term that nearly separates shows in its wide interval
        fitted = model.fit(cov_type="cluster", cov_kwds={"groups": clusters.to_numpy().astype(int)})
        low, high = np.exp(fitted.conf_int()).T
        table = {"term": list(terms), "odds_ratio": np.exp(fitted.params), "low": low, "high": high}
        facts: Row = {"observations": frame.height, "sources": clusters.n_unique()}
        facts["aic"] = float(fitted.aic)
        return pl.DataFrame(table | {"p_value": fitted.pvalues}), facts


def odds_per_doubling(
    frame: pl.DataFrame, columns: Sequence[str], factor: str = "model"
) -> pl.DataFrame:
    """How doubling each column, with the others held, multiplies the odds of a right reply."""
    frame = frame.filter(pl.col("correct").n_unique().over(factor) > 1).drop_nulls(columns)
    levels = _indicators(frame, factor, frame[factor].unique().sort().to_list())
    doublings = {name: np.log2(frame[name].to_numpy()) for name in columns}
    table, facts = _clustered_logit(frame, doublings | levels)
    return table.head(len(columns)).with_columns(n=facts["observations"], sources=facts["sources"])


def rank_correlation(frame: pl.DataFrame, columns: Sequence[str], outcome: str) -> pl.DataFrame:
    """Spearman's correlation of each column with `outcome`, with Bonett and Wright's interval."""
    rows = []
    for name in columns:
        pairs = frame.select(name, outcome).drop_nulls()
        rho = pairs.select(pl.corr(name, outcome, method="spearman")).item()
        half = Z * np.sqrt((1 + rho**2 / 2) / max(pairs.height - 3, 1e-9))
        centre = np.arctanh(np.clip(rho, -1 + 1e-12, 1 - 1e-12))
        low, high = np.tanh(centre + np.array([-half, half]))
        rows.append({"term": name, "n": pairs.height, "correlation": rho, "low": low, "high": high})
    return pl.DataFrame(rows)


def slip_rate(frame: Replies, by: Names = (), steps: str = "relevant_statements") -> pl.DataFrame:
    """Fits accuracy = chance + (1 - chance) * (1 - slip) ** steps for each group.

    The interval is from the likelihood, widened by the sandwich estimate for shared sources.
    """

    def estimate(group: pl.DataFrame) -> Row:
        cells = group.group_by(steps, "chance").agg(pl.col("n", "hits").sum()).sort(steps, "chance")
        count, floor, n, hits = cells.to_numpy().astype(float).T
        likelihood = np.empty(len(_SLIPS))
        for index, slip in enumerate(_SLIPS):
            p = np.clip(floor + (1 - floor) * (1 - slip) ** count, 1e-12, 1 - 1e-12)
            likelihood[index] = hits @ np.log(p) + (n - hits) @ np.log1p(-p)
        slip = _SLIPS[likelihood.argmax()]
        lasting = (1 - pl.col("chance")) * (1 - slip) ** pl.col(steps)
        fitted = (pl.col("chance") + lasting).clip(1e-12, 1 - 1e-12)
        residual = pl.col("hits") - pl.col("n") * fitted
        score = residual / (fitted * (1 - fitted)) * lasting * pl.col(steps)
        own_id = pl.int_range(pl.len()).cast(pl.String)
        scores = group.select(pl.coalesce("source_id", own_id), score=score)
        together = (scores.group_by("source_id").sum()["score"].to_numpy() ** 2).sum()
        inflation = max(1, together / max((scores["score"].to_numpy() ** 2).sum(), 1e-300))
        inside = _SLIPS[2 * (likelihood.max() - likelihood) <= Z * Z * inflation]
        ends = {_SLIPS[0]: 0.0, _SLIPS[-1]: 1.0}
        found = {"slip": slip, "low": inside[0], "high": inside[-1]}
        estimates = {name: ends.get(value, value) for name, value in found.items()}
        return {"n": round(n.sum())} | estimates

    frame, by = grouped(frame, by)
    counted = tallies(frame, keep=[*by, steps, "chance"]).drop_nulls(steps)
    counted = counted.with_columns(pl.col("chance").fill_null(0.0))
    kinds = {"n": pl.Int64, "slip": pl.Float64, "low": pl.Float64, "high": pl.Float64}
    return per_group(counted, by, estimate, kinds)


def _predictions(frame: pl.DataFrame, column: str | None, training: np.ndarray) -> np.ndarray:
    """A logistic curve above chance in log variables and one predictor, fitted to `training`."""
    names = ["num_variables", *filter(None, [column])]
    values = frame.select(names).to_numpy().astype(float)
    values = np.where([name == "sensitivity_coverage" for name in names], values, np.log1p(values))
    spread = values[training].std(axis=0)
    values = (values - values[training].mean(axis=0)) / np.where(spread > 1e-9, spread, np.inf)
    design = np.column_stack([np.ones(frame.height), values])
    floor = frame["chance"].fill_null(0).to_numpy()
    hits = frame["correct"].cast(pl.Float64).to_numpy()[None, training]
    # The slight ridge only keeps a separable fold from running off to infinity.
    weights = logistic.fit(
        design[training], floor[training], np.ones_like(hits), hits, np.zeros(1), ridge=0.01
    )
    return np.clip(logistic.predict(weights[0], design, floor), 1e-6, 1 - 1e-6)


def _gains(frame: pl.DataFrame) -> pl.DataFrame:
    folds = np.array([derive_seed(source) % _FOLDS for source in frame["source_id"]])

    def held_out(column: str | None) -> np.ndarray:
        p = np.empty(frame.height)
        for fold in set(folds):
            p[folds == fold] = _predictions(frame, column, folds != fold)[folds == fold]
        return np.log(np.where(frame["correct"].to_numpy(), p, 1 - p))

    baseline, sources = held_out(None), frame["source_id"].rank("dense").to_numpy().astype(int) - 1

    def margin(values: np.ndarray) -> float:
        return Z * np.sqrt((np.bincount(sources, values - values.mean()) ** 2).sum()) / len(values)

    found = {name: held_out(column) - baseline for name, column in PREDICTORS.items()}
    best = max(found.values(), key=lambda gains: gains.mean())
    return pl.DataFrame(
        {
            "predictor": name,
            "n": len(gains),
            "gain": gains.mean(),
            "low": gains.mean() - margin(gains),
            "high": gains.mean() + margin(gains),
            "rivals_best": bool((best - gains).mean() <= margin(best - gains)),
        }
        for name, gains in found.items()
    )


def compare_predictors(frame: Replies, by: Names = ()) -> pl.DataFrame:
    """How much each predictor adds to the variable count, in held-out log-likelihood a reply.

    Folds are by source. A group needs 20 sources with their measures, and both right and wrong
    replies. `rivals_best` tells whether the paired interval of a predictor's shortfall from the
    best one includes 0.
    """
    frame, by = grouped(frame, by)
    usable = frame.drop_nulls(["correct", "source_id", "num_variables", *PREDICTORS.values()])
    usable = in_order(usable.with_columns(pl.col("correct").cast(pl.Boolean)), by)
    tables = [
        _gains(group).with_columns(
            pl.lit(group[name][0], group.schema[name]).alias(name) for name in by
        )
        for group in (usable.partition_by(by) if by else [usable])
        if group["source_id"].n_unique() >= FEWEST_SOURCES and group["correct"].n_unique() > 1
    ]
    return pl.concat(tables) if tables else pl.DataFrame()


def extrapolate(frame: pl.DataFrame, fit_up_to: int) -> pl.DataFrame:
    """Each predictor's mean prediction at every length, from a fit to those up to `fit_up_to`."""
    frame = frame.drop_nulls(["correct", "source_id", "num_variables", *PREDICTORS.values()])
    short = (frame["length"] <= fit_up_to).to_numpy()
    if not short.any():
        raise InputError(f"no replies have a length of {fit_up_to} or less")
    predicted = {name: _predictions(frame, column, short) for name, column in PREDICTORS.items()}
    slip, floor = slip_rate(frame.filter(short))["slip"][0], frame["chance"].fill_null(0).to_numpy()
    lasting = (1 - slip) ** frame["relevant_statements"].to_numpy()
    predicted["slip rate"] = floor + (1 - floor) * lasting
    means = pl.DataFrame({"x": frame["length"], **predicted}).group_by("x").mean()
    long = means.unpivot(index="x", variable_name="predictor", value_name="predicted")
    return long.sort("predictor", "x")
