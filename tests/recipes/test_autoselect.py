"""What the AutoSelect family promises beyond the contract of every method."""

from dataclasses import replace
from functools import cache

import equinox as eqx
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from wards import HOURS, quick, small_tables, small_ward

import icucast
from icucast.model import Model
from icucast.recipes.autoselect.autosem import Bandit, next_mix
from icucast.recipes.neural import Checkpointed
from icucast.recipes.registry import configured

GUIDED = ("autoselect", "cotrain", "autosem")


def half(side):
    cohort = small_ward()
    return cohort.subset(cohort.examples.stay % 2 == side)


def fit(method, cohort):
    return Model.fit("autoselect", method, cohort, method.pretraining.run(cohort, 0), 0)


@cache
def fitted(name):
    return fit(quick(name), half(0))


def top_two(weights):
    return {small_ward().channels[channel] for channel in np.argsort(-weights)[:2]}


def test_autoselect_finds_the_useful_variables_and_records_its_way():
    model = fitted("autoselect")
    assert [top_two(row) for row in model.forecast_weights] == [set(small_tables().useful)] * 2
    assert [curve.stage for curve in model.curves] == ["pretraining", "selection", "fine-tuning"]
    selection = model.curves[1].records
    np.testing.assert_allclose(selection["weights"].sum(axis=1), 1, rtol=1e-5)
    assert min(selection["auroc"][-1], model.curves[2].records["auroc"][0]) > 0.7


def test_the_weights_alone_find_the_useful_variables():
    model = fit(quick("autoselect").changed({"ridge": False}), half(0))
    assert top_two(model.forecast_weights[0]) == set(small_tables().useful)
    assert roc_auc_score(half(1).examples.labels[:, 0], model.score(half(1)).prediction[:, 0]) > 0.8


def test_the_weights_move_no_further_than_their_limit():
    weights = fit(quick("autoselect").changed({"weight_limit": 0.1}), half(0)).predictor.weights
    assert 0 < np.log(weights).std() < 0.1001


def test_calibration_rests_on_a_head_like_the_saved_one(monkeypatch):
    """Fine-tuning's own head is replaced, so its scores say nothing of how bold the saved one is."""

    def to_a_bold_head(self, state, *_):
        return eqx.tree_at(lambda it: it.head.weight, state.network, replace_fn=lambda weight: 3 * weight), None

    monkeypatch.setattr(Checkpointed, "trained", to_a_bold_head)
    cohort = half(0).with_outcomes([0, 0])  # two, for the shapes that are compiled already
    method = quick("pretrain-all")
    pretrained = method.pretraining.run(cohort, 0)
    found = method.fit(cohort, pretrained, 0)
    split = method.split(cohort, pretrained.scaling, 0)
    saved = method.held_out_scores(found.predictor, cohort, pretrained, split)
    assert np.abs(found.held_out - saved)[split.held].mean() < 0.3


def test_the_ablations_part_the_variables_by_autoselects_ranking():
    top, down = (fitted(name).forecast_weights[0] > 0 for name in ("pretrain-top", "pretrain-down"))
    assert np.flatnonzero(top) == np.argmax(fitted("autoselect").predictor.weights)
    assert (top != down).all()


@pytest.mark.parametrize("name", [*GUIDED, "pretrain-all"])
def test_all_take_as_many_forecast_steps(name):
    steps = sum(curve.steps[-1] for curve in fitted(name).curves if curve.stage != "fine-tuning")
    assert steps == quick("pretrain-all").pretraining.steps


@pytest.mark.parametrize("preset", [None, "paper"])
@pytest.mark.parametrize("name", [*GUIDED, "pretrain-top", "pretrain-down"])
def test_all_have_the_settings_of_pretrain_all(name, preset):
    assert configured("pretrain-all", preset).settings().items() <= configured(name, preset).settings().items()


def test_the_papers_network_learns_and_is_saved(tmp_path):
    sizes = {
        "pretraining.steps": 150,
        "pretraining.width": 12,
        "forecast_steps": 50,
        "steps": 100,
        "rate": 0.02,
    }
    model = fit(configured("autoselect", "paper", sizes), half(0))
    assert model.curves[1].records["loss"][-1] < model.curves[0].records["loss"][0]
    assert 0 < np.ptp(model.forecast_weights) < 0.05  # three steps of 0.01
    model.save(tmp_path)
    risk = icucast.load(tmp_path).score(half(1)).prediction[:, 0]
    assert roc_auc_score(half(1).examples.labels[:, 0], risk) > 0.8


def test_hourly_labels():
    cohort = half(0)
    examples = cohort.examples[np.repeat(np.arange(len(cohort.examples)), HOURS)]
    hourly = replace(cohort, examples=replace(examples, time=np.resize(np.arange(1.0, HOURS + 1), len(examples))))
    risk = fit(quick("autoselect"), hourly).score(half(1)).prediction[:, 0]
    assert roc_auc_score(half(1).examples.labels[:, 0], risk) > 0.8


@pytest.mark.parametrize(("name", "rate"), [("pretraining.rate", 200), ("label_rate", 1000), ("rate", 1000)])
def test_a_diverging_loss_is_an_error(name, rate):
    """The first stays finite."""
    with pytest.raises(icucast.InputError, match="diverged"):
        fit(quick("autoselect").changed({name: rate, "decay": 100}), half(0))


@pytest.mark.parametrize(
    "settings", [{"pretraining.encoders": 0}, {"estimator": "newton"}, {"forecast_steps": 0}], ids=str
)
def test_an_impossible_setting_is_refused(settings):
    with pytest.raises(icucast.InputError, match=next(iter(settings))):
        configured("autoselect", settings=settings)


def test_the_bandit_keeps_the_arms_that_pay():
    bandit, random = Bandit(6), np.random.default_rng(0)
    for _ in range(60):
        arm = bandit.pull(random)
        bandit.update(arm, arm in (1, 4))
    assert set(bandit.best(2)) == {1, 4}


def test_the_search_approaches_the_best_mix():
    best, mixes, random = np.array([0.7, 0.1, 0.2]), [np.full(3, 1 / 3)], np.random.default_rng(0)
    for _ in range(8):
        mixes.append(next_mix(np.array(mixes), np.linalg.norm(mixes - best, axis=1), random))
    assert np.linalg.norm(mixes - best, axis=1).min() < 0.1


@pytest.mark.parametrize(
    ("encoder", "message"),
    [(lambda stay: stay[::-1], "depend on later hours"), (lambda stay: stay[-1], "one row of states")],
)
def test_an_unfit_encoder_of_ones_own_is_refused(encoder, message):
    """The manual's example, which the tests run too, has a fit one."""
    with pytest.raises(icucast.InputError, match=message):
        icucast.select_forecasts(small_ward(), lambda inputs, key: encoder)


def test_a_selection_shows_itself_in_a_line_and_keeps_names_as_text():
    found = icucast.Selection({"shock": {"<b>lactate": 0.75, "pulse": 0.25}}, encoder=None, model=None)
    assert repr(found) == "<Selection: forecasts selected for shock>"
    assert "shock: &lt;b&gt;lactate 0.75, pulse 0.25" in found._repr_html_()
