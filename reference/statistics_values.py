"""Writes test/fixtures/statistics/values.json: seeded inputs, and what SciPy makes of them.

Run from the repository's root: python reference/statistics_values.py
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

Values = NDArray[np.float64]
OUT = Path("test/fixtures/statistics/values.json")


def paired_case(first: Values, second: Values) -> dict[str, Any]:
    test = stats.ttest_rel(first, second)
    bca = stats.bootstrap((first - second,), np.mean, method="BCa", n_resamples=200_000, rng=np.random.default_rng(0))
    return {
        "first": first.tolist(),
        "second": second.tolist(),
        "t": test.statistic,
        "pTwoSided": test.pvalue,
        "pOneSided": stats.ttest_rel(first, second, alternative="greater").pvalue,
        "interval": list(test.confidence_interval(0.95)),
        "intervalAmongFive": list(test.confidence_interval(0.99)),
        "bca": list(bca.confidence_interval),
        "pearson": stats.pearsonr(first, second).statistic,
        "quantile": np.quantile(first, 0.3),
    }


def proportion_case(successes: int, trials: int, chance: float) -> dict[str, Any]:
    test = stats.binomtest(successes, trials, chance, alternative="greater")
    return {
        "successes": successes,
        "trials": trials,
        "chance": chance,
        "tail": test.pvalue,
        "wilson": list(stats.binomtest(successes, trials).proportion_ci(method="wilson")),
    }


def ratio_case(top: Values, bottom: Values) -> dict[str, Any]:
    """Fieller's limits are the ratios at which the t test of top - ratio * bottom gives p = 0.05."""

    def excess(ratio: float) -> float:
        return float(stats.ttest_1samp(top - ratio * bottom, 0).pvalue) - 0.05

    value = top.mean() / bottom.mean()
    sums = stats.bootstrap(
        (top, bottom),
        lambda a, b, axis: a.sum(axis) / b.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=50_000,
        rng=np.random.default_rng(0),
    )
    return {
        "top": top.tolist(),
        "bottom": bottom.tolist(),
        "fieller": [optimize.brentq(excess, value - 5, value), optimize.brentq(excess, value, value + 5)],
        "bootstrap": list(sums.confidence_interval),
    }


def main() -> None:
    random = np.random.default_rng(7)
    paired = []
    for count, shift in [(5, 0.5), (8, -1.5), (40, -0.8)]:
        second = random.normal(size=count).round(4)
        paired.append(paired_case((second + shift + random.exponential(size=count)).round(4), second))
    proportions = [(0, 10, 0.1), (10, 10, 0.5), (1, 1, 0.25), (51, 204, 1 / 7), (6, 10_000, 1e-4), (2510, 10_000, 0.25)]
    bottom = random.uniform(0.2, 2, size=120).round(3)
    values = {
        "paired": paired,
        "proportions": [proportion_case(*case) for case in proportions],
        "ratio": ratio_case((0.7 * bottom + random.normal(0, 0.3, size=120)).round(3), bottom),
    }
    OUT.write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    main()
