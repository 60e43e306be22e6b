"""Starting from another run."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from wards import HOURS, quick, quick_settings, small_tables, small_ward

import icucast
from icucast.cohort.hourly import blocks
from icucast.model import Model
from icucast.recipes.features.encoded import states as encoder_states
from icucast.reuse import carried_over
from icucast.validation.fingerprints import FILE, Fingerprints
from icucast.validation.warm_start import WarmStart


def prepared(events, **reading):
    ward = small_tables()
    return icucast.prepare(events, stays=ward.stays, **{"labels": ward.labels, "hours": HOURS} | reading)


@cache
def earlier(name="autoselect"):
    """It saw the stays with even numbers."""
    cohort, method = small_ward().subset(small_ward().examples.stay % 2 == 0), quick(name)
    return WarmStart(Model.fit(name, method, cohort, method.pretraining.run(cohort, 0), 0), Fingerprints.of(cohort))


def states(pretrained, cohort):
    [hourly] = blocks(cohort)
    return encoder_states(pretrained.forecasters, pretrained.scaling, hourly)


def test_variables_are_matched_by_name_and_unit():
    """Another spelling, order and unit, one variable gone and one new: the old units see what they saw."""
    name, events = pl.col("variable"), small_tables().events
    events = events.with_columns(variable=name.replace("mean_bp", "probe"))
    first = prepared(events.with_columns(unit=pl.when(name == "probe").then(pl.lit("mmHg"))))
    model = Model.fit("stack", quick("stack"), first.with_outcomes([]), quick("stack").pretraining.run(first, 0), 0)
    second = prepared(
        events.with_columns(
            variable=name.replace({"probe": "PROBE", "creatinine": "a_new_one"}),
            value=pl.when(name == "probe").then(pl.col("value") / 7.500617).otherwise("value"),
            unit=pl.when(name == "probe").then(pl.lit("kPa")),
        )
    )
    kept = first.events.variable != [one.name for one in first.variables].index("creatinine")
    late = replace(first.events, time=np.where(kept, first.events.time, 2 * HOURS))
    expected = states(model.pretrained, replace(first, events=late))
    found = states(carried_over(model, second.subset(np.arange(100))), second)  # too few for its own scale
    old_units = np.arange(found.shape[-1]) % 13 < 12
    np.testing.assert_allclose(found[..., old_units], expected, atol=1e-3)


def test_a_new_variable_is_usable_at_once():
    ward = small_tables()
    noise = np.random.default_rng(0).normal(size=len(ward.labels))
    extra = ward.labels.select("stay_id", time=3.0, variable=pl.lit("probe"), value=pl.Series(noise))
    labels = ward.labels.select("stay_id", shock=pl.Series(noise > 0.5).cast(int))
    cohort = prepared(pl.concat([ward.events, extra]), labels=labels)
    training, testing = (cohort.subset(cohort.examples.stay % 2 == side) for side in (0, 1))
    method = quick("autoselect").changed({"rate": 1e-9})
    model = Model.fit("autoselect", method, training, carried_over(earlier().model, training), 0)
    assert [curve.stage for curve in model.curves] == ["fine-tuning"]
    assert cohort.channels[np.argmax(model.forecast_weights[0])] == "probe"
    assert roc_auc_score(testing.examples.labels[:, 0], model.score(testing).prediction[:, 0]) > 0.95


def test_the_selected_encoder_is_what_carries_over():
    model = earlier().model
    carried = carried_over(model, small_ward())
    np.testing.assert_array_equal(
        carried.forecasters[0].encoder.recurrent, model.predictor.forecaster.encoder.recurrent
    )
    assert (np.argsort(carried.weights) == np.argsort(model.forecast_weights.mean(axis=0))).all()


def test_patients_whose_labels_shaped_the_encoder_are_never_held_out():
    cohort = small_ward()
    known = np.isin(cohort.patients, cohort.patients[cohort.examples.stay % 2 == 0])
    folds = earlier().folds(cohort, 3, 0)
    np.testing.assert_array_equal(folds.fold == -1, known)
    assert f"{len(set(cohort.patients[known]))} labelled patients" in folds.cohort.audit.notes[1]
    readmitted = (cohort.patients[:, None] == cohort.patients).sum(axis=1) > 1
    held_out = earlier("pretrain-all").folds(cohort, 3, 0).fold >= 0  # its encoder saw no label, but later stays
    assert (held_out == ~readmitted).all()


def test_nor_are_those_whose_later_hours_did():
    cohort = prepared(small_tables().events, hours=HOURS - 2)
    known = np.isin(cohort.patients, cohort.patients[cohort.examples.stay % 2 == 0])
    np.testing.assert_array_equal(earlier("pretrain-all").folds(cohort, 3, 0).fold == -1, known)


def test_with_nobody_left_there_is_no_figure():
    folds = earlier().folds(small_ward().subset(small_ward().examples.stay % 2 == 0), 3, 0)
    assert folds.count == 0
    assert "no cross-validated figure" in folds.cohort.audit.notes[2]


def test_overlap_that_cannot_be_checked_is_refused():
    blind = replace(earlier(), fingerprints=None)
    with pytest.raises(icucast.InputError, match="--folds 0"):
        blind.folds(small_ward(), 3, 0)
    assert blind.folds(small_ward(), 0, 0).count == 0
    assert blind.fingerprints_with(small_ward()) is None


def test_from_a_run_without_labels(tmp_path):
    ward, settings = small_tables(), quick_settings("autoselect")
    first = icucast.train(
        ward.events, tmp_path / "first", stays=ward.stays, hours=HOURS, method="autoselect", settings=settings
    )
    assert first.model.pretrained.curves[0].steps[-1] == settings["pretraining.steps"]
    (tmp_path / "first" / FILE).unlink()  # it saw no label and no later hour, so overlap does no harm
    second = icucast.train(
        small_ward(), tmp_path / "second", start=tmp_path / "first", folds=2, settings=quick_settings("stack")
    )
    assert second.metrics["outcomes"]["shock"]["auroc"]["value"] > 0.8
    np.testing.assert_array_equal(*(run.model.pretrained.forecasters[0].encoder.recurrent for run in (first, second)))
    assert "no new pretraining" in (tmp_path / "second" / "report.html").read_text()


def test_tp_amtl_starts_from_the_encoder():
    method = earlier().starting("tp-amtl", quick("tp-amtl"))
    pretrained = earlier().folds(small_ward(), 0, 0).pretrained(method.pretraining, None)
    assert pretrained.weights is not None
    assert len(pretrained.forecasters) == 1


def test_what_cannot_carry_over_is_refused():
    with pytest.raises(icucast.InputError, match="uses no pretrained encoder"):
        icucast.train(small_ward(), method="logistic", start=earlier().model)
    with pytest.raises(icucast.InputError, match="pretrains no encoder"):
        WarmStart.of(earlier("logistic").model)
    with pytest.raises(icucast.InputError, match="--step 1h"):
        carried_over(earlier().model, replace(small_ward(), step=2.0))
    with pytest.raises(icucast.InputError, match="none of the earlier run's timed variables"):
        carried_over(earlier().model, prepared(small_tables().events.with_columns(variable="x" + pl.col("variable"))))
