"""The built-in model's inputs, labels and training."""

import shutil

import numpy as np
from sklearn.metrics import roc_auc_score
from wards import cohort_of

import icucast
from icucast import rebuild
from icucast.cohort.cohort import Variable
from icucast.cohort.hourly import Hourly, blocks
from icucast.recipes.builtin.augmentation import drawn_rows
from icucast.recipes.builtin.inputs import AT, INPUTS, Pooling
from icucast.recipes.builtin.outcomes import EVENTS, LAST_HOUR, LEARNED, WINDOW, event_labels
from icucast.recipes.builtin.public import Block
from icucast.recipes.builtin.training import Recipe, train_scorer
from icucast.recipes.builtin.twins import find_twins

NAN = np.nan
SMALL = Recipe(copies=2, folds=2, width=16, steps=200, batch=64, rate=0.02, trees=5, tree_rows=1000)


def pooled(series, step=1.0):
    """From each concept's value at the end of each step."""
    variables = tuple(Variable(f"local {name}", concept=name) for name in series)
    events = [
        (0, hour, place, value)
        for place, values in enumerate(series.values())
        for hour, value in enumerate(values, 1)
        if not np.isnan(value)
    ]
    [hourly] = blocks(cohort_of(variables, events, [(0, 3)]))
    return dict(zip(INPUTS, Pooling.of(variables, step)(hourly).values[:, 0].T, strict=True))


def test_a_sites_variables_are_pooled():
    found = pooled(
        {
            "systolic_bp_noninvasive": [150, 120, NAN],
            "systolic_bp": [90, NAN, NAN],
            "diastolic_bp": [60, NAN, 50],
            "hemoglobin": [10, NAN, NAN],
            "gcs_eye": [4, 3, NAN],
            "gcs_motor": [6, 5, NAN],
            "gcs_verbal": [5, NAN, NAN],
            "ventilated": [0, 1, NAN],
            "peep": [5, NAN, 5],
            "po2_any": [40, 95, NAN],
        }
    )
    np.testing.assert_equal(found["systolic_bp"], [90, 120, NAN])
    np.testing.assert_equal(found["mean_bp"], [70, NAN, NAN])
    np.testing.assert_allclose(found["hematocrit"], [29.5, NAN, NAN])
    np.testing.assert_equal(found["gcs"], [15, NAN, NAN])
    np.testing.assert_equal(found["ventilated"], [NAN, 1, 1])
    np.testing.assert_equal(found["pao2"], [NAN, 95, NAN])


def test_urine_is_a_rate_however_it_is_charted():
    np.testing.assert_equal(pooled({"urine": [NAN, NAN, 100], "urine_foley": [NAN, NAN, 50]})["urine"], [NAN, NAN, 50])
    np.testing.assert_equal(pooled({"urine": [200, NAN, 400]}, step=4.0)["urine"], [50, NAN, 50])


def test_event_labels_match_plain_loops():
    random = np.random.default_rng(0)
    values = np.full((60, 30, len(INPUTS)), NAN, np.float32)
    creatinine = np.where(random.random((60, 30)) < 0.06, random.integers(5, 12, (60, 30)), NAN)  # in tenths
    pressure = np.where(random.random((60, 30)) < 0.9, random.integers(58, 78, (60, 30)), NAN)
    values[..., AT["creatinine"]] = creatinine / 10
    values[..., AT["mean_bp"]] = pressure
    covered = np.tile(random.integers(20, 61, (30, 1)), len(INPUTS))

    def injured(hour, stay):
        earlier = creatinine[max(hour - 48, 0) : hour, stay]
        return any(creatinine[hour, stay] >= min(before + 3, 1.5 * before) for before in earlier)

    def hypotensive(hour, stay):
        return hour >= 2 and (pressure[hour - 2 : hour + 1, stay] < 65).all()

    labels = event_labels(values, covered)
    for name, holds in {"kidney_injury_next_24h": injured, "hypotension_next_24h": hypotensive}.items():
        expected = np.full((60, 30), NAN)
        for stay in range(30):
            held = [holds(hour, stay) for hour in range(60)]
            for hour in range(covered[stay, 0] - WINDOW):
                expected[hour, stay] = any(held[hour + 1 : hour + 1 + WINDOW])
        assert 0.1 < np.nanmean(expected) < 0.9
        np.testing.assert_equal(labels[..., list(EVENTS).index(name)], expected)


def test_twins_are_found_under_another_clock():
    random = np.random.default_rng(0)
    values = random.integers(60, 160, (50, 80, len(INPUTS))).astype(np.float32)
    values[..., AT["pao2"] :][random.random(values[..., AT["pao2"] :].shape) > 0.1] = NAN
    ages = random.uniform(60, 63, (80, 1))
    first = Hourly(values[:48, :40], ages[:40].round(), *[None] * 4)
    second = Hourly(values[2:, 30:], ages[30:], *[None] * 4)
    twins = find_twins(first, second)
    np.testing.assert_equal(twins, [np.arange(30, 40), np.arange(10), np.full(10, 2)])


def planted_block(stays=600, hours=30):
    """Every label is whether lactate is high."""
    random = np.random.default_rng(0)
    level = random.normal(size=(stays, len(INPUTS)))
    values = (10 + level + 0.3 * random.normal(size=(hours, *level.shape))).astype(np.float32)
    labels = np.tile((level[:, AT["lactate"], None] > 0.8).astype(np.float32), (hours, 1, len(LEARNED)))
    age = np.full(stays, 60, np.float32)
    return Block(values, age, np.full(stays, hours), labels, np.arange(stays), np.zeros(stays, bool))


def test_a_training_row_sees_nothing_after_its_hour():
    block = planted_block(stays=20)
    later = np.arange(30)[:, None, None] >= 10
    changed = block._replace(values=np.where(later, NAN, block.values))
    rows, cut = (drawn_rows(one, 0.5, np.ones(len(INPUTS)), np.random.default_rng(0)) for one in (block, changed))
    np.testing.assert_equal(rows.table[rows.hour <= 10], cut.table[rows.hour <= 10])


def test_training_learns_a_planted_outcome_and_calibrates_it():
    trained = train_scorer([planted_block()], SMALL)
    assert list(trained.held_out) == list(LAST_HOUR)
    for scores, labels, weight in trained.held_out.values():
        assert roc_auc_score(labels, scores, sample_weight=weight) > 0.9
        assert abs(np.average(1 / (1 + np.exp(-scores)) - labels, weights=weight)) < 0.02


def test_the_command_rebuilds_a_model_from_some_public_stays(real_data, tmp_path, monkeypatch):
    def some(folder, count):
        (tmp_path / folder.name).mkdir()
        for file in sorted(folder.iterdir())[:count]:
            shutil.copy(file, tmp_path / folder.name)
        return str(tmp_path / folder.name)

    year_2012 = real_data("physionet2012")
    for outcomes in year_2012.glob("Outcomes-*.txt"):
        shutil.copy(outcomes, tmp_path)
    options = {
        "--challenge-2012": some(year_2012 / "set-a", 300),
        "--challenge-2019": some(real_data("physionet2019") / "training_setA", 600),
        "--reserve": some(year_2012 / "set-b", 300),
        "--out": str(tmp_path / "built"),
    }
    monkeypatch.setattr("sys.argv", ["rebuild", *(word for pair in options.items() for word in pair)])
    monkeypatch.setattr(rebuild, "Recipe", lambda: SMALL)
    rebuild.main()

    built = icucast.load(tmp_path / "built")
    shipped = icucast.load("builtin")
    assert (built.variables, built.outcome_times) == (shipped.variables, shipped.outcome_times)
    assert built.predictor.scorer.names == shipped.predictor.scorer.names
    reserved = icucast.prepare(options["--reserve"], outcome="mortality")
    death = built.predictor.scorer.for_cohort(reserved).of(reserved)[:, LEARNED.index("mortality")]
    assert roc_auc_score(reserved.examples.labels[:, 0], death) > 0.65
