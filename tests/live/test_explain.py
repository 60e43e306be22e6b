from dataclasses import replace
from functools import cache

import jax
import numpy as np
import polars as pl
import pytest
from browser import PHONE, open_page  # noqa: F401
from live_stays import arriving_late, assert_agree, every_hour, one_stay, one_time, some_events
from scipy.special import logit
from typer.testing import CliRunner
from wards import quick, small_tables

import icucast
from icucast.cli import app
from icucast.cohort.cohort import Outcome
from icucast.cohort.kinds import BINARY, NUMERIC
from icucast.recipes.attribution import ERROR, Contributions
from icucast.recipes.autoselect.finetuning import FineTuned
from icucast.recipes.method import Estimates, Predictor
from icucast.recipes.neural import NetworkPredictor
from icucast.recipes.tp_amtl.baselines import SeparatePredictor
from icucast.stats.calibration import Calibration

MARKUP = "<img src=x onerror=alert(1)>"


@cache
def untrained(name):
    """A network's explanation must hold for any weights, and these take no fitting."""
    method, model = quick(name), every_hour()

    def predictor(outcomes, seed):
        return method.predictor(method.network(model.pretrained.scaling.width, outcomes, jax.random.key(seed)), 0)

    found = SeparatePredictor((predictor(1, 0), predictor(1, 1))) if name.startswith("stl") else predictor(2, 0)
    lines = (Calibration(BINARY, 3.0, -1.0), Calibration(NUMERIC, 2.0, 4.0))
    return replace(model, name=name, method=method, predictor=found, calibrations=lines)


def explained(model, events=None, **options):
    events = some_events(1) if events is None else events
    return icucast.explain(model, events, events["stay_id"][0], **options)


def totals(found):
    return found.contributions.group_by("outcome", maintain_order=True).agg(pl.sum("contribution"))["contribution"]


def on_the_score_scale(found):
    shock, days = found.predictions["prediction"]
    return [logit(shock), days]


@pytest.mark.parametrize("name", ["stack", "logistic", "boosting"])
def test_exact_terms_add_up_and_single_out_what_was_changed(name):
    model, lactate = every_hour() if name == "stack" else one_time(name), pl.col("variable") == "lactate"
    parts = []
    for level in (0.7, 5.0):
        events = some_events(1).filter(~lactate)
        events = pl.concat([events, events.tail(9).with_columns(variable=pl.lit("lactate"), value=level)])
        found = explained(model, events)
        assert_agree(found.predictions, icucast.predict(model, events))
        np.testing.assert_allclose(totals(found), on_the_score_scale(found), atol=1e-4)
        parts.append(found.contributions.filter(outcome="shock", kind="variable"))
    change = parts[1]["contribution"] - parts[0]["contribution"]
    assert parts[0]["term"][change.arg_max()] == "lactate"
    assert change.max() > 0.3


@pytest.mark.parametrize("name", ["stl-lstm", "tp-amtl"])
def test_integrated_gradients_leave_next_to_nothing_over(name):
    found = explained(untrained(name), some_events(1).filter(pl.col("variable") != "creatinine"))
    np.testing.assert_allclose(totals(found), on_the_score_scale(found), atol=1e-5)
    parts = found.contributions.with_columns(size=pl.col("contribution").abs())
    assert parts.filter(term=ERROR)["size"].max() < 0.02 * parts.filter(kind="variable")["size"].max()
    assert parts.filter(term="creatinine")["size"].max() == 0
    assert parts.filter(term="age")["size"].min() > 0


def test_tp_amtl_follows_online_and_its_unconstrained_form_refuses():
    model = untrained("tp-amtl")
    follower = model.follow()
    risks = [follower.add(batch) for batch in arriving_late(one_stay())][-1]
    assert_agree(risks, icucast.predict(model, some_events(1)))
    with pytest.raises(icucast.InputError, match="no online update"):
        untrained("tp-amtl-unconstrained").follow()


def test_nothing_after_the_prediction_time_is_shown():
    found, events = explained(every_hour(), hours=6.5), some_events(1)
    early = events.filter(pl.col("time").fill_null(0) <= 6.5).drop("stay_id")
    shown = found.measurements.select(early.columns)
    assert shown.sort(early.columns).equals(early.sort(early.columns))
    assert found.forecasts["made_at"].max() == 6.5
    hourly = icucast.predict(every_hour(), events, every_hour=True, hours=6)
    assert_agree(found.trajectory, pl.concat([hourly, icucast.predict(every_hour(), events, hours=6.5)]))
    assert explained(one_time()).trajectory is None


def test_forecasts_are_in_the_variables_unit_and_track_the_stay():
    by_level = small_tables().events.filter(variable="mean_bp").group_by("stay_id").agg(pl.mean("value")).sort("value")
    for place in (10, -10):
        stay, level = by_level.row(place)
        found = explained(every_hour(), small_tables().events.filter(stay_id=stay))
        ahead = found.forecasts.filter(variable="mean_bp", made_at=10)
        assert ahead.select("start", "end").rows() == [(10, 12), (12, 18), (18, 34)]
        assert abs(ahead["value"][0] - level) < 0.7 * abs(80 - level)


def test_severity_points_are_traced_to_their_variables():
    rows = [("a", 1.0, "creatinine", 6.0), ("a", 1.0, "mean_bp", 85.0), ("a", 1.0, "lactate", 9.0)]
    found = explained(every_hour(), pl.DataFrame(rows, some_events().schema, orient="row"))
    assert found.severity.rows() == [("creatinine", 2 * (4 + 4))]  # APACHE II and SOFA, each taken twice


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        (np.nanmax, [("highest", 2.0, 9.0)]),
        (np.nanmin, [("lowest", 4.0, 0.3)]),
        (lambda values: values[np.isfinite(values)][-1], [("last", 6.0, 4.0)]),
        (lambda values: np.isfinite(values).sum(), []),
    ],
)
def test_the_value_that_mattered_is_the_one_that_the_model_reads(summary, expected):
    model = one_time()
    channel = [one.name for one in model.variables if not one.static].index("lactate")
    usual = model.pretrained.scaling.values.inverse(0, channel)

    class Reading(Predictor):
        def estimates(self, hourly, pretrained, memory=None):
            read = [summary(hourly.values[:, series, channel]) - usual for series in hourly.series]
            return Estimates.certain(np.column_stack([read, read]) / 10)

        def contributions(self, hourly, pretrained):
            columns = np.zeros((2, len(model.variables)))
            columns[:, channel] = self.estimates(hourly, pretrained)[0][0]
            return Contributions("nothing", np.zeros(2), columns, {})

    others = some_events(1).filter(pl.col("variable") != "lactate")
    course = {"time": pl.Series([2.0, 4.0, 6.0]), "value": pl.Series([9.0, 0.3, 4.0])}
    events = pl.concat([others, others.head(3).with_columns(variable=pl.lit("lactate"), **course)])
    found = explained(replace(model, predictor=Reading()), events).key_values
    assert found.filter(outcome="shock").select("which", "time", "value").rows() == expected


def test_a_stay_that_is_absent_is_refused():
    with pytest.raises(icucast.InputError, match="no stay 'nobody'"):
        icucast.explain(one_time(), some_events(), "nobody")


@pytest.mark.parametrize("name", ["stack", "tp-amtl"])
def test_the_page_works_offline_and_markup_stays_text(name, open_page, tmp_path):  # noqa: F811
    model, renamed = every_hour() if name == "stack" else untrained(name), {"lactate": f"{MARKUP}lactate"}
    own = {"name": renamed["lactate"], "concept": None}  # outside the catalogue, so that the page shows this name
    variables = tuple(replace(one, **own) if one.name == "lactate" else one for one in model.variables)
    outcomes = (Outcome(f"{MARKUP}shock"), model.outcomes[1])
    replace(model, outcomes=outcomes, pretrained=replace(model.pretrained, variables=variables)).save(tmp_path)
    events = some_events(1).with_columns(pl.col("variable").replace(renamed), stay_id=pl.lit(MARKUP))
    events.write_parquet(tmp_path / "events.parquet")
    given = [
        "explain",
        tmp_path,
        tmp_path / "events.parquet",
        "--stay",
        MARKUP,
        "--out",
        tmp_path / "stay.html",
    ]
    assert CliRunner().invoke(app, list(map(str, given)), catch_exceptions=False).exit_code == 0

    risk = icucast.predict(tmp_path, events)["prediction"][0]
    for width in (1280, PHONE):
        page = open_page(tmp_path / "stay.html", width)
        text = page.inner_text("body")
        assert page.locator("img, script").count() == 0
        assert all(part in text for part in (f"Stay {MARKUP}", f"{MARKUP}shock", f"{MARKUP}lactate", "Hour by hour"))
        assert float(page.inner_text(".tile b").rstrip("%")) == pytest.approx(100 * risk, abs=0.5)
        assert ("borrows from" in text) == (name == "tp-amtl")


def test_a_fine_tuned_network_shows_only_the_forecasts_that_it_was_trained_on():
    model = untrained("supervised")
    weights = np.array([one.name == "lactate" for one in model.variables if not one.static], float)
    tuned = FineTuned(model.predictor.network, model.pretrained.forecasters[0], weights)
    assert set(explained(replace(model, predictor=tuned)).forecasts["variable"]) == {"lactate"}


def test_a_network_of_ones_own_is_explained_and_any_other_predictor_still_adds_up():
    def network(inputs, length, key):  # only the first channel's value counts
        return inputs[..., :1] * np.array([1.0, -2.0], np.float32)

    class Counting(Predictor):
        def estimates(self, hourly, pretrained, memory=None):
            return Estimates.certain(np.full((len(hourly.example), 2), np.isfinite(hourly.values).sum() / 1000))

    model = untrained("supervised")
    first = next(one.name for one in model.variables if not one.static)
    for predictor, term in ((NetworkPredictor(network), first), (Counting(), "all variables together")):
        found = explained(replace(model, predictor=predictor))
        np.testing.assert_allclose(totals(found), on_the_score_scale(found), atol=1e-5)
        moved = found.contributions.filter(pl.col("kind") != "baseline", pl.col("contribution").abs() > 1e-4)
        assert set(moved["term"]) == {term}
        assert repr(found).startswith("<Explanation: stay ") and len(repr(found)) < 80
        assert term in found._repr_html_()
