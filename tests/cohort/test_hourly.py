"""The grid and the summaries, against plain loops over the events."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from wards import cohort_of

from icucast.cohort.cohort import Variable
from icucast.cohort.hourly import blocks
from icucast.cohort.scaling import Scale, Scaling
from icucast.recipes.features.summaries import SUMMARIES, summaries

VARIABLES = (
    Variable("hr"),
    Variable("urine", summary="sum"),
    Variable("rhythm", levels=("AF", "SR")),
    Variable("age", static=True),
)
quarter_hours = st.integers(0, 120).map(lambda quarters: quarters / 4)
events = st.lists(st.tuples(st.integers(0, 2), quarter_hours, st.integers(0, 2), st.integers(0, 9)), max_size=60)
examples = st.sets(st.tuples(st.integers(0, 2), quarter_hours), min_size=1, max_size=6)


def expected_grid(rows, stay, time):
    cells = np.full((max(int(np.ceil(time)), 1), 4), np.nan)
    for hour in range(len(cells)):
        inside = [
            row
            for row in rows
            if row[0] == stay and row[1] <= time and (hour < row[1] <= hour + 1 or hour == row[1] == 0)
        ]
        hr, urine, rhythm = ([row[3] for row in inside if row[2] == variable] for variable in range(3))
        cells[hour, 0] = np.mean(hr) if hr else np.nan
        cells[hour, 1] = sum(urine) if urine else np.nan
        cells[hour, 2:] = [rhythm.count(level) / len(rhythm) for level in (0, 1)] if rhythm else np.nan
    return cells


def expected_summaries(column):
    def mean(values):
        return np.nanmean(values) if np.isfinite(values).any() else np.nan

    seen = column[~np.isnan(column)]
    if not len(seen):
        return [0 if "count" in name else np.nan for name in SUMMARIES]
    whole = [
        seen[0],
        seen[-1],
        seen.mean(),
        seen.min(),
        seen.max(),
        seen.std(),
        seen[-1] - seen[0],
        len(seen),
    ]
    lately = [seen[-1] - seen.mean(), np.isfinite(column[-12:]).sum(), np.isfinite(column[::-1]).argmax()]
    return [*whole, mean(column[-24:]), mean(column[-12:]), mean(column[-4:]), *lately]


@given(events, examples, st.booleans())
def test_each_example_sees_exactly_what_was_recorded_by_its_time(rows, pairs, shared):
    rows = [(stay, time, variable, value % 2 if variable == 2 else value) for stay, time, variable, value in rows]
    pairs, met = sorted(pairs), []
    for hourly in blocks(cohort_of(VARIABLES, [*rows, (1, -np.inf, 3, 70)], pairs), shared):
        found = summaries(hourly, 1.0)
        for place, (example, series, last) in enumerate(zip(hourly.example, hourly.series, hourly.last, strict=True)):
            cells = expected_grid(rows, *pairs[example])
            np.testing.assert_allclose(hourly.values[: last + 1, series], cells, rtol=1e-6)
            np.testing.assert_allclose(found[place], [expected_summaries(column) for column in cells.T], atol=2e-3)
            np.testing.assert_array_equal(hourly.facts[series], [70 if pairs[example][0] == 1 else np.nan])
            met.append(example)
    assert sorted(met) == list(range(len(pairs)))


def test_inputs_carry_values_forward_and_say_how_old_they_are():
    cohort = cohort_of(VARIABLES, [(0, 1.5, 0, 60), (0, 4, 0, 120), (1, 1, 0, 90)], [(0, 5), (1, 5)])
    scaling, [hourly] = Scaling.fit(cohort), blocks(cohort)
    value, measured, recency = scaling.inputs(hourly)[:, 0, [0, 4, 8]].T
    np.testing.assert_allclose(value, np.array([0, -1, -1, 1, 1]) * 0.4307, atol=1e-4)  # the normal's 2/3 quantile
    np.testing.assert_array_equal(measured, [0, 1, 0, 1, 0])
    np.testing.assert_allclose(recency, [0, 1, np.exp(-1 / 12), 1, np.exp(-1 / 12)], rtol=1e-6)


def test_ranks_are_gaussian_whatever_the_outliers():
    normal = np.random.default_rng(0).normal(size=20_000)
    values = np.column_stack([np.exp(normal), np.full_like(normal, 3), normal * np.nan])
    values[0, 0] = 1e30
    scaled = Scale.fit(values)(np.array([[1, 3, 5], [np.e, 4, np.nan], [1e30, np.nan, 0]]))
    np.testing.assert_allclose(scaled, [[0, 0, 0], [1, 0, np.nan], [2.8, np.nan, 0]], atol=0.04)


def test_the_papers_rule_drops_outliers_then_takes_z_scores():
    values = np.r_[np.linspace(50, 150, 999), 5000][:, None]
    scaled = Scale.fit(values, "z-scores")(np.array([[100], [150], [5000], [1]]))
    np.testing.assert_allclose(scaled[:, 0], [0, 50 / values[:-1].std(), np.nan, np.nan], atol=1e-5)
