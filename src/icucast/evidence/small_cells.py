"""Small-cell suppression. Reports are shared, so no figure may rest on a handful of people."""

import numpy as np

MIN_PATIENTS = 5  # patients behind a count or a share
MIN_PATIENTS_FOR_VALUES = 20  # behind quartiles or a mean


def publishable(counts: np.ndarray) -> np.ndarray:
    """Which rows of [level, group] patient counts may be shown.

    A single hidden row could be had by subtraction, so the next smallest is hidden with it.
    """
    smallest = counts.min(axis=1, initial=np.iinfo(np.int64).max)
    shown = smallest >= MIN_PATIENTS
    if (~shown).sum() == 1:
        shown[np.argsort(smallest, kind="stable")[:2]] = False
    return shown


def distribution(values: np.ndarray, patient: np.ndarray) -> dict[str, float | list[float]]:
    """Quartiles to three digits, and the mean and spread after winsorising at the 5th and 95th percentiles."""
    known = ~np.isnan(values)
    if len(np.unique(patient[known])) < MIN_PATIENTS_FOR_VALUES:
        return {"quartiles": [np.nan] * 3, "mean": np.nan, "spread": np.nan}
    low, *quartiles, high = np.percentile(values[known], [5, 25, 50, 75, 95])
    winsorised = values[known].astype(np.float64).clip(*((low, high) if low < high else (None, None)))
    rounded = [float(f"{value:.3g}") for value in quartiles]
    return {"quartiles": rounded, "mean": float(winsorised.mean()), "spread": float(winsorised.std())}


def rounded_mean(values: np.ndarray, patient: np.ndarray) -> dict[str, float]:
    """The mean and spread, to the spread's third digit, so that two of them cannot be made to give one value away."""
    known = ~np.isnan(values)
    if len(np.unique(patient[known])) < MIN_PATIENTS_FOR_VALUES:
        return {"mean": np.nan, "spread": np.nan}
    spread = float(values[known].std())
    digits = 2 - int(np.floor(np.log10(max(spread, 1e-9))))
    return {"mean": round(float(values[known].mean()), digits), "spread": round(spread, digits)}


def shown_share(share: float, stays: int) -> float:
    """A share of so many stays, or NaN where only a handful are in it or outside it."""
    fewer = round(min(share, 1 - share) * stays)
    return np.nan if 0 < fewer < MIN_PATIENTS else share
