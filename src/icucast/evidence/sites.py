"""The result in each held-out site, or other group of --split-by. Small ones are pooled."""

from typing import Any

import numpy as np

from icucast.evidence.kinds import evidence_for
from icucast.evidence.performance import paired
from icucast.stats.scored import Scored
from icucast.validation.columns import ExistingScore


def by_site(scored: Scored, group: np.ndarray, score: ExistingScore | None) -> dict[str, Any]:
    """A row for each site or pool, and the spread of the headline metric over the sites that stand alone."""
    evidence = evidence_for(scored.kind)
    fewest = evidence.min_for_metric
    names, site = np.unique(group[scored.example], return_inverse=True)
    rows: list[dict[str, Any]] = []
    for members in _pools(scored, site, fewest):
        part = _of_sites(scored, site, members)
        if part.support < fewest:
            continue
        row = {"site": names[members[0]] if len(members) == 1 else None, "sites": len(members)}
        row |= {"folds": np.unique(part.fold).tolist(), "patients": part.patients()}
        row |= {part.headline: part.metric(part.headline)} | evidence.agreement(part)
        if score is not None:
            model, theirs = paired(part, score)
            if model.support >= fewest:
                row["difference"] = model.difference(theirs, part.headline)
        rows.append(row)
    alone = [row[scored.headline]["value"] for row in rows if row["sites"] == 1]
    spread = (
        {"sites": len(alone), "least": min(alone), "median": float(np.median(alone)), "most": max(alone)}
        if len(alone) > 1
        else None
    )
    return {"rows": rows, "spread": spread, "fewest": fewest}


def _pools(scored: Scored, site: np.ndarray, fewest: int) -> list[list[int]]:
    """Each large site alone, largest first, then the small ones: by fold if those pools are large enough, else as one.

    A pool that is still too small takes in the smallest other site, or it could be had by subtraction.
    """
    examples = np.split(np.argsort(site, kind="stable"), np.cumsum(np.bincount(site))[:-1])
    support = np.array([scored.where(own).support if len(own) >= fewest else 0 for own in examples])
    order = np.argsort(-support, kind="stable")
    large = [[int(one)] for one in order if support[one] >= fewest]
    small = np.flatnonzero(support < fewest)
    fold = np.array([scored.fold[examples[one][0]] for one in small])
    pools = [small[fold == number].tolist() for number in np.unique(fold)]
    if all(_of_sites(scored, site, pool).support >= fewest for pool in pools):
        return large + pools
    pool = small.tolist()
    if large and _of_sites(scored, site, pool).support < fewest:
        pool += large.pop()
    return [*large, pool]


def _of_sites(scored: Scored, site: np.ndarray, members: list[int]) -> Scored:
    return scored.where(np.flatnonzero(np.isin(site, members)))
