"""A model reads another hospital's names, units and codes, in files, live and over HTTP."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from live_stays import assert_agree, fit, serving

import icucast
from icucast import InputError
from icucast.api.prepare import prepare_for
from icucast.catalogue import concepts
from icucast.ingest.coding import Coder
from icucast.model import NEARLY_EMPTY

NAME = pl.col("variable")
VALUE = pl.col("value")
NUMBER = VALUE.cast(pl.Float64, strict=False)
TIMED = {"HR": 85, "GCS": 11, "glucose": 140, "lactate": 3, "SBP": 120, "DBP": 60, "marker": 50, "Zytokin": 20}
CATALOGUE = '[variables.il6]\nunit = "pg/mL"\naliases = ["Zytokin", "IL-6"]\nconversions = { "pmol/L" = 20 }\n'


def ward(stays=120):
    """Twelve hours of simulated stays, in which every variable bears on the label."""
    random = np.random.default_rng(0)
    rows = []
    labels = []
    for stay in range(stays):
        died = stay % 3 == 0
        labels.append((str(stay), int(died)))
        rows.append((str(stay), None, "weight", str(round(random.normal(80 + 8 * died, 8))), None))
        rows.append((str(stay), None, "sex", "M" if random.random() < 0.3 + 0.5 * died else "F", None))
        rows.append((str(stay), 0.0, "height", str(round(random.normal(170 + 5 * died, 8))), None))
        for name, median in TIMED.items():
            for hour in range(1, 13):
                value = median * np.exp(random.normal(0.04 * died, 0.08))
                rows.append((str(stay), float(hour), name, str(round(value, 1 if name == "lactate" else None)), None))
    schema = {"stay_id": str, "time": float, "variable": str, "value": str, "unit": str}
    return pl.DataFrame(rows, schema, orient="row"), pl.DataFrame(labels, ["stay_id", "died"], orient="row")


EVENTS, LABELS = ward()
NEW = EVENTS.filter(pl.col("stay_id").cast(int) < 24)


def trained(events=EVENTS, **options):
    return icucast.train(events, labels=LABELS, hours=12, method="logistic", folds=0, **options).model


def changed(name, events=NEW, **columns):
    """The events with other contents in the rows of one variable."""
    literal = {column: new if isinstance(new, pl.Expr) else pl.lit(new) for column, new in columns.items()}
    return events.with_columns(
        pl.when(name == NAME).then(new.cast(events[column].dtype)).otherwise(column).alias(column)
        for column, new in literal.items()
    )


def first_stay(events):
    return events.filter(stay_id="0").to_dicts()


def as_pairs():
    diastolic = NEW.filter(variable="DBP")["value"]
    pairs = NEW.filter(variable="SBP").with_columns(variable=pl.lit("Blood pressure"), value=VALUE + "/" + diastolic)
    return pl.concat([NEW.filter(~NAME.is_in(["SBP", "DBP"])), pairs])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("travel")
    (folder / "mine.toml").write_text(CATALOGUE)
    trained(catalogue=folder / "mine.toml").save(folder)
    (folder / "mine.toml").unlink()
    return icucast.load(folder)


@pytest.fixture(scope="module")
def expected(model):
    return icucast.predict(model, NEW)


@pytest.fixture(scope="module")
def client(model):
    with serving(model) as client:
        yield client


SAME = {
    "aliases": changed("HR", changed("GCS", variable="Glasgow Coma Scale"), variable="Heart Rate"),
    "two spellings": changed("HR", variable=pl.when(pl.col("time") > 6).then(pl.lit("pulse")).otherwise(NAME)),
    "flags": changed("lactate", changed("GCS", value=VALUE + "T"), value=VALUE + " H"),
    "a unit column": changed("glucose", value=NUMBER / 18.016, unit="millimole per liter"),
    "a unit in the name": changed("glucose", value=NUMBER / 18.016, variable="Glucose (mmol/L)"),
    "the carried catalogue": changed("Zytokin", value=NUMBER / 20, variable="IL-6", unit="pmol/L"),
    "pairs": as_pairs(),
    "a cuff for a line": changed("SBP", variable="NIBP systolic"),
    "a fact with a time": pl.concat([changed("weight", time=3.0), changed("weight", time=9.0, value="99")]).unique(),
    "a height without one": changed("height", time=None),
    "sex in words": changed("sex", variable="Gender", value=VALUE.replace({"F": "female", "M": "Male"})),
    "sex in a stated code": changed("sex", value=VALUE.replace({"F": "2", "M": "1"}), unit="male:1"),
    "codes for missing": pl.concat([NEW, changed("marker", changed("glucose", value="999"), value="-1")]).unique(),
}


@pytest.mark.parametrize("case", SAME)
def test_the_same_stays_written_otherwise_get_the_same_risks(case, model, expected, client):
    events = SAME[case]
    assert_agree(icucast.predict(model, events), expected)
    assert_agree(model.follow().add(first_stay(events)), expected.head(1))
    assert_agree(client.post("/predict", json={"events": first_stay(events)}).json()["predictions"], expected.head(1))


def test_each_variable_moves_the_risk(model, expected):
    for name in NEW["variable"].unique():
        without = icucast.predict(model, NEW.filter(name != NAME))
        assert (without["prediction"] - expected["prediction"]).abs().max() > 1e-4, name


def test_a_prepared_cohort_and_a_stays_table_are_matched_too(model, expected):
    assert_agree(icucast.predict(model, icucast.prepare(SAME["aliases"], hours=12)), expected)
    facts = NEW.filter(NAME.is_in(["sex", "height"])).pivot("variable", index="stay_id", values="value")
    events = NEW.filter(~NAME.is_in(["sex", "height"]))
    assert_agree(icucast.predict(model, events, stays=facts.rename({"sex": "Gender"})), expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("glucose", NUMBER / 18.016, "--unit glucose=mmol/L"),
        ("marker", NUMBER * 10, "marker are many times"),
        ("marker", NUMBER / 1000, "marker are many times"),
        ("HR", NUMBER * 60, "HR are many times"),
        ("sex", VALUE.replace({"F": "0", "M": "1"}), "--unit sex=male:1"),
    ],
)
def test_what_cannot_be_known_is_refused_everywhere(name, value, message, model, client):
    events = changed(name, value=value)
    for data in (events, events.filter(stay_id="0")):
        with pytest.raises(InputError, match=message):
            icucast.predict(model, data)
    with pytest.raises(InputError, match=message):
        model.follow().add(first_stay(events))
    assert message in client.post("/predict", json={"events": first_stay(events)}).json()["detail"][0]["msg"]


@pytest.mark.parametrize(("name", "factor"), [("glucose", 1 / 18.016), ("marker", 100)])
def test_one_stay_in_another_unit_gets_no_risk_and_the_others_keep_theirs(name, factor, model):
    own = pl.col("stay_id") == "0"
    events = pl.concat([changed(name, EVENTS.filter(own), value=NUMBER * factor), EVENTS.filter(~own)])
    for data in (events, icucast.prepare(events, hours=12)):
        risks = icucast.predict(model, data)
        assert risks.filter(own)["prediction"].to_list() == [None]
        assert f"{name} seem to be in another unit" in risks.filter(own)["reason"].item()
        assert_agree(risks.filter(~own), icucast.predict(model, EVENTS.filter(~own)))


def test_a_lone_odd_value_holds_back_the_risk_only_until_others_outnumber_it(model):
    slip = pl.when(pl.col("time") == 1).then(7).otherwise(NUMBER)
    events = changed("glucose", value=slip).filter(stay_id="0")
    later = (NAME == "glucose") & (pl.col("time") > 1)
    follower = model.follow()
    follower.add(first_stay(events.filter(~later)))
    assert "glucose seem to be in another unit" in follower.risks()["died"].reason
    assert_agree(follower.add(first_stay(events.filter(later))), icucast.predict(model, events))


def test_an_impossible_height_is_left_out_everywhere(model):
    events = changed("height", value="1.8").filter(stay_id="0")
    without = icucast.predict(model, events.filter(NAME != "height"))
    assert_agree(icucast.predict(model, events), without)
    assert_agree(model.follow().add(first_stay(events)), without)


def test_a_prepared_cohort_in_another_unit_is_refused():
    events = EVENTS.filter(variable="marker")
    with pytest.raises(InputError, match="marker are many times"):
        icucast.predict(trained(events), icucast.prepare(changed("marker", events, value=NUMBER * 10), hours=12))


def test_a_smaller_factor_shows_in_many_stays(model):
    with pytest.raises(InputError, match="--unit weight=lb"):
        icucast.predict(model, changed("weight", value=NUMBER * 2.2))


def test_one_adults_height_in_inches_gives_no_risk_until_its_unit_is_stated(model, expected):
    one = changed("height", value=NUMBER / 2.54).filter(stay_id="0")
    assert "height seem to be in another unit" in model.follow().add(one)["died"].reason
    with pytest.raises(InputError, match="--unit height=in"):
        icucast.predict(model, one)
    assert_agree(model.follow(unit={"height": "in"}).add(one), expected.head(1))


def test_a_live_number_whose_comma_is_ambiguous_is_refused(model):
    with pytest.raises(InputError, match=r"events\[0\].value: Its comma"):
        model.follow().add({"time": 1, "variable": "marker", "value": "1,250"})


def test_a_stay_with_hardly_any_of_the_variables_gets_no_risk():
    wide = icucast.simulate(120, outcomes=("mortality",), variables=24, hours=12)
    model = icucast.train(wide.events, labels=wide.labels, hours=12, method="logistic", folds=0).model
    assert model.min_variables == (0, 0, 2, 0, 0)
    sparse = [{"stay_id": "new", "time": 12.0, "variable": "heart_rate", "value": 80.0}]
    events = pl.concat([wide.events, pl.DataFrame(sparse)], how="diagonal_relaxed")
    refused = icucast.predict(model, events).filter(reason=NEARLY_EMPTY)
    assert refused["stay_id"].to_list() == ["new"]
    assert model.follow().add(sparse)["mortality"].reason == NEARLY_EMPTY
    with serving(model) as client:
        assert client.post("/predict", json={"events": sparse}).json()["predictions"][0]["reason"] == NEARLY_EMPTY


def test_an_extreme_patient_is_scored(model):
    follower = model.follow()
    follower.add(first_stay(changed("lactate", changed("glucose", value="30"), value="24")))
    assert follower.risks()["died"].prediction is not None
    assert follower.ignored == {}


def test_options_name_units_and_variables(model, expected):
    events = changed("glucose", value=NUMBER / 18.016, variable="BZ")
    options = {"unit": {"BZ": "mmol/L"}, "rename": {"BZ": "glucose"}}
    assert_agree(icucast.predict(model, events, **options), expected)
    assert_agree(model.follow(**options).add(first_stay(events)), expected.head(1))
    with pytest.raises(InputError, match="matches none of the model's variables"):
        model.follow(rename={"BZ": "sugar"})


def test_a_model_remembers_how_its_own_data_was_read():
    events = changed("glucose", EVENTS, value=NUMBER / 18.016, variable="BZ")
    events = pl.concat([events, changed("HR", events.filter(variable="HR"), variable="pulse", value="33")])
    own = trained(events, rename="BZ=glucose", drop="pulse")
    assert_agree(icucast.predict(own, events), icucast.predict(own, EVENTS))


def test_a_later_catalogue_changes_nothing(model, expected, monkeypatch):
    monkeypatch.setattr(concepts, "_built_in", lambda: concepts.Catalogue((), {}))
    for case in ("aliases", "a unit column"):
        assert_agree(icucast.predict(model, SAME[case]), expected)


def test_times_in_days_are_refused(model, expected):
    days = NEW.with_columns(pl.col("time") / 24)
    with pytest.raises(InputError, match="--time-unit days"):
        icucast.predict(model, days)
    assert_agree(icucast.predict(model, days, time_unit="days"), expected)


def test_optional_variables_may_be_absent(model):
    Coder([replace(variable, optional=True) for variable in model.variables]).check_coverage({0}, (), ample=True)
    with pytest.raises(InputError, match="lacks 10 of"):
        Coder(model.variables).check_coverage({0}, (), ample=True)


def test_a_follower_says_what_it_could_not_read(model, caplog):
    model.follow().add({"time": 1, "variable": "lactate", "value": "clotted"})
    assert "lactate (text in a numeric variable)" in caplog.text


def test_a_live_bare_date_among_whole_hours_is_midnight(model):
    def risk(midnight):
        stamps = ["2031-05-17T22:00", "2031-05-17T23:00", midnight, "2031-05-18T08:00"]
        rows = [{"time": stamp, "variable": "HR", "value": 80 + 9 * (stamp == midnight)} for stamp in stamps]
        follower = model.follow("2031-05-17T20:00")
        return follower.add(rows), follower.ignored

    assert risk("2031-05-18") == risk("2031-05-18T00:00")


def test_a_released_run_reads_other_spellings_and_refuses_other_units():
    run = icucast.load(Path(__file__).parents[1] / "stored" / "version-1" / "run")
    entries = {item: concepts.load_catalogue().find(item.name) for item in run.variables if item.quantiles}
    variable = next(item for item, entry in entries.items() if entry and entry.aliases and not item.static)
    rows = [{"time": hour, "variable": variable.name, "value": variable.quantiles[3]} for hour in range(1, 49)]
    expected = run.follow().add(rows)
    assert None not in [risk.prediction for risk in expected.values()]
    assert run.follow().add([row | {"variable": entries[variable].aliases[-1]} for row in rows]) == expected
    with pytest.raises(InputError, match=variable.name):
        run.follow().add([row | {"value": 1000 * row["value"]} for row in rows])


def test_a_physionet_model_reads_other_databases(real_data):
    cohort = icucast.prepare(real_data("physionet2012") / "set-a")
    model = fit("logistic", cohort.subset(cohort.examples.stay < 1000))
    for database in ("eicu-demo", "clif-demo"):
        found = prepare_for(model, real_data(database))
        read = {found.variables[place].name for place in np.unique(found.events.variable)}
        assert read >= {"Age", "Gender", "Weight", "GCS", "Creatinine", "Lactate", "Platelets", "WBC"}


def test_training_on_a_prepared_cohort_imports_no_table_library(tmp_path):
    icucast.prepare(EVENTS, tmp_path / "cohort", labels=LABELS, hours=12)
    code = "import sys; sys.modules['polars'] = None; from icucast.cli import app; app(sys.argv[1:])"
    given = ["train", tmp_path / "cohort", "--out", tmp_path / "run", "--method", "logistic", "--folds", "0"]
    subprocess.run([sys.executable, "-c", code, *given], check=True)
    assert (tmp_path / "run" / "model.json").is_file()


def test_a_variable_that_is_mostly_zero_is_not_taken_for_another_unit():
    events = changed("marker", EVENTS, value=(NUMBER > 53) * 25)
    assert icucast.predict(trained(events), events)["prediction"].null_count() == 0
