"""The pages as a clinician reads them: in a browser, on a phone and on paper."""

import json
import re
from dataclasses import replace
from functools import lru_cache
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from browser import CUT_TABLES, PHONE, PRINT, open_page  # noqa: F401
from scipy.special import expit

import icucast
from icucast.report.run_page import write_evidence
from icucast.report.stay import stay_page

STAYS = 700
HOURS = 6
LONE_AST = 37_613  # of the one patient in whom it was measured, who is also alone at a site and in a ward


@pytest.fixture(scope="module")
def ward():
    """PhysioNet's names and codes. Death follows a fever at hour 2, but is random in the ICUs of type 3."""
    rng = np.random.default_rng(0)
    ids = [f"stay-{number:04}" for number in range(STAYS)]
    fever = rng.exponential(1, STAYS).clip(0, 4)
    kind = rng.choice([1, 2, 3, 4], STAYS, p=[0.27, 0.27, 0.19, 0.27])
    died = rng.random(STAYS) < np.where(kind == 3, 0.35, expit(4 * (fever - 1.4)))
    rows = [(ids[0], 1.0, "AST", float(LONE_AST))]
    for stay, peak in zip(ids, fever, strict=True):
        for hour in range(1, HOURS + 1):
            rows.append((stay, float(hour), "Temp", round(rng.normal(36.8, 0.2) + peak * (hour == 2), 1)))
            rows.append((stay, float(hour), "HR", round(rng.normal(85, 12), 0)))
    events = pl.DataFrame(rows, ["stay_id", "time", "variable", "value"], orient="row")
    facts = {"Gender": rng.integers(2, size=STAYS), "ICUType": kind, "ward": ["Lonely", *["A", "B", "B"] * 233]}
    stays = pl.DataFrame({"stay_id": ids, "site": ["Cottage", *["North", "South", "South"] * 233], **facts})
    labels = pl.DataFrame({"stay_id": ids, "death": died.astype(int)})
    return {"data": events, "stays": stays, "labels": labels, "hours": HOURS, "unit": {"Gender": "male:1"}}


@pytest.fixture(scope="module")
def cohort(ward):
    return replace(icucast.prepare(**ward, static=["Gender", "ICUType", "ward"]), source="physionet2012")


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    return icucast.train(cohort, tmp_path_factory.mktemp("pages") / "run", method="logistic", split_by="site", folds=2)


@pytest.fixture(scope="module")
def study(cohort, tmp_path_factory):
    recognised = replace(cohort, outcomes=(replace(cohort.outcomes[0], recognition=True),))
    settings = {"boosting:trees": 5, "stack:trees": 0, "stack:builtin": False, "stack:pretraining.encoders": 0}
    options = {"methods": "boosting,logistic,stack", "budgets": "60,all", "folds": 2, "workers": 1}
    return icucast.compare(recognised, tmp_path_factory.mktemp("pages") / "study", settings=settings, **options)


@pytest.fixture(scope="module", params=[PHONE, PRINT], ids=["phone", "print"])
def read(open_page, request):  # noqa: F811
    """Opens a page unless it is open already. It must have no cut table and no tiny type."""
    return lru_cache(maxsize=1)(lambda path: open_page(path, request.param))


@pytest.fixture(scope="module")
def hourly(ward, tmp_path_factory):
    options = {"labels": ward["labels"].head(200), "hours": HOURS, "every_hour": True, "folds": 2}
    return icucast.train(ward["data"], tmp_path_factory.mktemp("pages") / "hourly", method="logistic", **options)


@pytest.fixture(scope="module")
def unchecked(cohort, tmp_path_factory):
    return icucast.train(cohort, tmp_path_factory.mktemp("pages") / "unchecked", method="logistic", folds=0)


@pytest.fixture(scope="module")
def severe():
    """The page of a stay in coma, from a model whose outcome follows the severity scores."""
    usual = {"gcs": (12, 3), "creatinine": (1.5, 0.5), "mean_bp": (75, 12), "heart_rate": (95, 20), "bun": (25, 8)}
    usual |= dict.fromkeys("abcdef", (50, 5))  # with over ten variables, the table of all is folded
    rng = np.random.default_rng(0)
    table = pl.DataFrame({name: rng.normal(*scale, 200).round(1) for name, scale in usual.items()})
    table = table.with_columns(pl.col("gcs").round().clip(3, 15), stay_id=pl.int_range(200), time=float(HOURS))
    labels = table.select("stay_id", death=(pl.col("gcs") + pl.col("mean_bp") / 6 + rng.normal(0, 2, 200) < 22) * 1)
    events = table.unpivot(index=["stay_id", "time"])
    settings = {"trees": 0, "builtin": False, "pretraining.encoders": 0}
    model = icucast.train(events, labels=labels, hours=HOURS, folds=0, settings=settings).model
    coma = pl.when(pl.col("variable") == "gcs").then(3.0).otherwise("value")
    return stay_page(model, icucast.explain(model, events.filter(stay_id=0).with_columns(value=coma), 0))


def text_of(element):
    return " ".join(element.inner_text().split())


def cells(page, title, row):
    """The first figure of each cell in one row of the table under a title."""
    found = page.locator("figure", has=page.get_by_role("heading", name=title)).locator("tbody tr", has_text=row)
    return [float(re.findall(r"[\d.]+", text_of(cell))[0]) for cell in found.first.locator("td").all()]


def with_nan(part):
    """The parts of metrics.json as the page gets them."""
    return {key: np.array(item, float) if key.startswith("net_benefit") else item for key, item in part.items()}


def one_stay(temperatures):
    rows = [("a", float(hour), "Temp", value) for hour, value in enumerate(temperatures, 1)]
    rows += [("a", 3.0, "HR", 88.0), ("a", 6.0, "HR", 84.0), ("a", None, "Gender", 0.0), ("a", None, "ICUType", 4.0)]
    return pl.DataFrame(rows, ["stay_id", "time", "variable", "value"], orient="row")


def test_women_and_kinds_of_icu_are_found_by_name(run, ward, read):
    page = read(run.folder / "report.html")
    women = page.locator("tr", has_text="Sex: female").first
    assert text_of(women.locator("td.figure").nth(1)) == str((ward["stays"]["Gender"] == 0).sum())
    assert "Type of ICU: cardiac surgery recovery" in text_of(page.locator("main"))
    assert not re.search(r"(Gender|ICUType): \d", text_of(page.locator("main")))


def test_the_risk_that_catches_four_deaths_in_five_can_be_read_off(run, read):
    page = read(run.folder / "report.html")
    pattern = (
        r"To catch 80% of the stays with the outcome, alert at a risk of ([\d.]+)% .*? flags (\d+), and ([\d.]+) of"
    )
    risk, flagged, false = map(float, re.search(pattern, text_of(page.locator("main"))).groups())
    alerted = run.predictions["prediction"].to_numpy() >= risk / 100
    died = run.predictions["label"].to_numpy() == 1
    assert 0.8 <= alerted[died].mean() < 0.83
    expected = 100 * np.array([alerted[died].mean(), alerted.mean(), (alerted & ~died).mean(), died[alerted].mean()])
    assert [flagged, false] == pytest.approx(expected[1:3], abs=0.5)
    assert cells(page, "To catch a share", "80%, alert") == pytest.approx(expected, abs=0.5)


def test_only_the_subgroup_that_fares_worse_raises_a_doubt(run, read):
    page = read(run.folder / "report.html")
    assert re.findall("It does worse for “(.*?)”", text_of(page.locator(".callout.warn"))) == ["type of ICU: medical"]
    assert text_of(page.locator("tr", has_text="worse than all")).startswith("Type of ICU: medical")


@pytest.mark.parametrize(
    ("gain", "pretraining", "labels"),
    [
        ((0.003, 0.001, 0.005), "made hardly any difference", "Hardly."),
        ((0.03, 0.01, 0.05), "helped", "Probably."),
        ((0.03, -0.01, 0.07), "made no clear difference", "It is not clear."),
    ],
)
def test_one_gain_gets_one_verdict_and_its_row_adds_up(run, read, tmp_path, gain, pretraining, labels):
    metrics = json.loads(json.dumps(run.metrics), object_hook=with_nan)
    outcome = metrics["outcomes"]["death"]
    difference = dict(zip(("value", "low", "high"), gain, strict=True))
    outcome["learning_curve"][-2]["difference"] = difference
    readouts = {"with": outcome["auroc"] | {"value": 0.7}, "without": outcome["auroc"] | {"value": 0.7 - gain[0]}}
    outcome["pretraining"] = readouts | {"difference": difference}
    write_evidence(metrics, tmp_path)
    page = read(tmp_path / "report.html")
    assert text_of(page.locator(".verdict")).endswith(f"Pretraining {pretraining}.")
    assert f"Would more labels help? {labels} " in text_of(page.locator("main"))
    row = page.locator("tr", has=page.get_by_role("rowheader", name="Pretraining")).locator("td.figure")
    with_it, without, shown = (float(text_of(cell).split()[0]) for cell in row.all()[:3])
    assert with_it - without == pytest.approx(shown)
    assert f"The whole model, with its trees and calibration, has {outcome['auroc']['value']:.3f}" in page.content()


def test_no_page_shows_a_single_patient(run, study, read):
    for folder, figures in ((study.folder, "summary.json"), (run.folder, "metrics.json")):
        page = read(folder / "report.html")
        assert not re.search(r"stay-\d|Cottage|Lonely|\b37,?6\d\d\b", page.content() + (folder / figures).read_text())
    groups = page.locator("table", has=page.get_by_role("columnheader", name="Patients", exact=True))
    assert groups.count() == 2  # of sites and of subgroups
    sizes = groups.locator("td:nth-of-type(3)").all_inner_texts()
    assert min(map(int, sizes)) >= 5


def test_an_every_hour_report_says_what_counts_hours_and_what_counts_stays(hourly, read):
    page = read(hourly.folder / "report.html")
    text = text_of(page.locator("main"))
    pattern = r"At a risk of (\d+)%, the model catches (\d+)% of the stays .*? flags (\d+)% of the hours"
    risk, of_stays, of_hours = map(float, re.search(pattern, text).groups())
    cases = hourly.predictions.filter(label=1).select("stay_id", flagged=pl.col("prediction") >= risk / 100)
    assert of_hours == pytest.approx(100 * cases["flagged"].mean(), abs=0.5)
    assert of_stays == pytest.approx(100 * cases.group_by("stay_id").max()["flagged"].mean(), abs=0.5)
    assert of_stays > of_hours
    row = re.compile(rf"^{risk:g}%")
    assert cells(page, "counted by stay", row)[0] == of_stays
    assert cells(page, "counted by hour", row)[1] == of_hours
    assert f"count each of the {hourly.predictions.height:,} hours" in text


def test_a_study_concludes_and_compares_every_pair(study, read):
    page = read(study.folder / "report.html")
    means = pl.DataFrame(study.rows).filter(budget="60").group_by("method").agg(pl.mean("auroc"))
    ranked = means.sort("auroc", descending=True).rows()
    sentence = f"For death with 60 labels, {ranked[0][0]} had the highest AUROC, {ranked[0][1]:.3f}. It was "
    assert sentence in text_of(page.locator("#conclusion"))
    assert sentence in study.summary
    for (first, its_auroc), (second, other_auroc) in combinations(ranked, 2):
        row = page.locator("tr", has_text=f"{first} against {second} 60 labels").first
        gain = text_of(row.locator("td.figure").nth(2)).split()[0]
        assert float(gain) == pytest.approx(its_auroc - other_auroc, abs=6e-4)


def test_a_study_warns_of_recognition_and_has_the_colours_of_the_report(run, study, read):
    def colour(page, name):
        key = page.locator(".legend li", has_text=name).first.locator("i")
        return key.evaluate("key => getComputedStyle(key).color")

    page = read(run.folder / "report.html")
    in_report = [colour(page, name) for name in ("This model", "Boosted trees")]
    page = read(study.folder / "report.html")
    assert [colour(page, name) for name in ("stack", "boosting")] == in_report
    assert colour(page, "logistic") not in in_report
    assert "recognition, not prediction" in text_of(page.locator(".callout.warn"))
    assert "recognition, not prediction" in study.summary


def test_the_stay_page_names_the_fever_and_not_the_last_temperature(run, read, tmp_path):
    icucast.explain(run, one_stay([36.8, 40.2, 36.9, 36.7, 36.8, 36.3]), "a", tmp_path / "stay.html")
    page = read(tmp_path / "stay.html")
    assert "Raised most by temperature (highest 40.2 °C at 2 h)" in text_of(page.locator(".verdict"))
    assert text_of(page.locator(".facts").first) == "Sex female Type of ICU surgical"
    assert "36.3" not in text_of(page.locator(".contributions"))
    assert "trained and cross-validated at hour 6" in text_of(page.locator(".lede"))


def test_the_stay_page_claims_no_check_of_a_model_without_folds(unchecked, read, tmp_path):
    icucast.explain(unchecked.folder, one_stay([36.8] * HOURS), "a", tmp_path / "stay.html")
    page = read(tmp_path / "stay.html")
    assert "The model is logistic, trained at hour 6." in text_of(page.locator(".lede"))
    assert "not cross-validated" in text_of(page.locator(".callout.warn"))
    assert "checked" not in text_of(page.locator("body"))


def test_guesses_are_dashed_named_and_never_far_from_what_was_measured(run, read, tmp_path):
    found = icucast.explain(run, one_stay([36.8, 38.0, 36.9, 36.7, 36.8, 36.3]), "a")
    guesses = [("Temp", hour, hour, hour + 2, 48.0 if hour == 3 else 37.0) for hour in range(1, HOURS + 1)]
    guesses += [("HR", hour, hour, hour + 2, 86.0) for hour in range(1, HOURS + 1)]
    found = replace(found, forecasts=pl.DataFrame(guesses, found.forecasts.schema, orient="row"))
    (tmp_path / "stay.html").write_text(stay_page(run.model, found), encoding="utf-8")
    page = read(tmp_path / "stay.html")
    often, seldom = (page.locator(".grid3 figure", has_text=name) for name in ("Temperature", "Heart rate"))
    assert often.locator("path.stroke").evaluate("line => getComputedStyle(line).strokeDasharray") != "none"
    assert text_of(often.locator(".legend li:has(.dashed)")) == "Model's guess"
    assert max(map(float, often.locator("text[text-anchor=end]").all_text_contents())) < 40
    assert seldom.locator("path.stroke").count() == 0


def test_severity_scores_are_explained_and_a_folded_table_is_printed(severe, read, tmp_path):
    (tmp_path / "stay.html").write_text(severe, encoding="utf-8")
    page = read(tmp_path / "stay.html")
    assert "severity scores (points for age and abnormal values)" in text_of(page.locator(".verdict"))
    assert "This stay's come most from Glasgow Coma Scale (3 at 6 h)" in text_of(page.locator("main"))
    on_paper = page.viewport_size["width"] == PRINT
    assert page.locator(".folded table").is_visible() == on_paper
    if not on_paper:
        page.click("summary")
        assert page.locator(".folded table").is_visible()
        assert page.evaluate(CUT_TABLES) == []
