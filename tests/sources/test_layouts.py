"""A user's own layout, its mistakes, and the draft of one."""

import re
import tomllib

import polars as pl
import pytest
from cohort_views import labels_of, recorded, variable_names
from hospital_export import LAYOUT, TABLES, contents, write_export

import icucast
from icucast.errors import InputError


def prepared(folder, layout=LAYOUT, **replaced):
    export, file = write_export(folder, layout, **replaced)
    return icucast.prepare(export, layout=file, hours=12)


def test_an_export_is_read_as_its_layout_says(tmp_path):
    cohort = prepared(tmp_path)

    assert labels_of(cohort, "died") == {"007": 0, "8": 1, "9": 0}  # stay 7 ended at hour 2
    assert list(cohort.stays.patient) == ["a", "a", "b", "c"]
    assert list(cohort.stays.columns["unit"]) == ["north", "north", "south", "south"]
    assert variable_names(cohort) >= {"age", "heart_rate", "Temp", "Pain", "weight"}
    assert not variable_names(cohort) & {"Ward", "unit", "Status", "died"}
    assert recorded(cohort, "007", "heart_rate") == [(0.5, 80)]
    assert recorded(cohort, "007", "Temp") == [(2, 37)]
    assert recorded(cohort, "8", "heart_rate") == [(1, 150)]
    assert recorded(cohort, "9", "weight") == [(3, 61.5)]
    assert cohort.audit.rows["obs.csv"] == {
        "left out by the layout's filter": 1,
        "no name": 1,
        "in no stay of the cohort": 1,
        "no time": 1,
        "outside the stay": 1,
        "no value": 1,
        "kept": 7,
    }


def test_no_century_of_birth_is_guessed(tmp_path):
    layout = LAYOUT.replace('static = { Age = "age" }', 'birth = "Born"')
    stays = TABLES["encounters"].with_columns(Born=pl.lit("03/24/50"))
    with pytest.raises(InputError, match=r"Born is over a year after the start.*four digits"):
        prepared(tmp_path, layout, encounters=stays)


def test_a_dose_is_divided_by_the_weight_known_at_its_time(tmp_path):
    # At hour 2 no weight is known yet, and at hour 5 it is 80 kg, not the later 100.
    assert recorded(prepared(tmp_path), "007", "norepinephrine") == [(5, 0.1)]


def test_row_order_and_containers_change_nothing(tmp_path):
    export, layout = write_export(tmp_path)
    (tmp_path / "other").mkdir()
    for name, rows in TABLES.items():
        stamps = pl.selectors.by_name("ICU In", "Time", require_all=False).str.to_datetime()
        rows.reverse().with_columns(stamps).rename(str.upper).write_parquet(tmp_path / f"other/{name.upper()}.parquet")
    first, second = (icucast.prepare(folder, layout=layout, hours=12) for folder in (export, tmp_path / "other"))
    assert contents(first) == contents(second)


def test_rows_that_name_a_patient_go_to_every_stay_that_holds_them(tmp_path):
    layout = LAYOUT.replace('stay = "Encounter No"\ntime = "Time"', 'stay = "mrn"\nmatches = "MRN"\ntime = "Time"')
    stays = TABLES["encounters"].with_columns(
        pl.col("ICU In").replace("2021-04-01 08:00:00", "2021-03-01 12:00:00"),
        pl.col("ICU Out").replace("2021-04-01 10:00:00", "2021-03-02 12:00:00"),
    )
    cohort = prepared(
        tmp_path, layout, encounters=stays, scales=TABLES["scales"].with_columns(mrn=pl.Series(list("aac")))
    )

    assert recorded(cohort, "007", "weight") == [(3, 80), (7, 100)]
    assert recorded(cohort, "7", "weight") == [(3, 100)]
    assert cohort.audit.rows["scales.csv"] == {"kept": 3}


def test_a_bare_date_is_midnight_among_hourly_times_and_else_the_end_of_its_day(tmp_path):
    times = ["2021-03-01 23:00:00", "2021-03-02", "2021-03-02 01:00:00", "2021-03-02"]
    obs = pl.DataFrame({"Encounter No": "8", "Taken At": times, "item": [1, 1, 1, 2], "Result": [80.0, 81, 82, 98.6]})
    export, layout = write_export(tmp_path, obs=obs.with_columns(State=pl.lit("ok")))
    cohort = icucast.prepare(export, layout=layout, hours=30)
    assert recorded(cohort, "8", "heart_rate") == [(3, 80), (4, 81), (5, 82)]
    assert recorded(cohort, "8", "Temp") == [(28, 37)]


def test_no_prediction_knows_that_a_patient_comes_back_or_that_a_rate_changes_later(tmp_path):
    layout = LAYOUT.replace('end = "ICU Out"', 'end = "ICU Out"\nmerge_by = "mrn"').replace(
        'unit = "uom"', 'unit = "uom"\nrates = true\nothers = "skip"'
    )
    stays = TABLES["encounters"].with_columns(
        pl.Series("ICU In", ["2021-03-01 08:00", "2021-03-01 21:00", "2021-03-01 08:00", "2021-03-01 08:00"]),
        pl.Series("ICU Out", ["2021-03-01 19:00", "2021-03-03 08:00", None, "9999-12-31 00:00"]),
    )
    obs = pl.DataFrame(
        {"Encounter No": ["8", "9", "9"], "Taken At": [9, 9, 20], "item": 4, "Result": 0.1, "State": "ok"}
    )
    scales = pl.DataFrame({"Encounter No": ["8", "9"], "Time": 15, "Weight": 80})
    items = TABLES["items"].with_columns(uom=pl.lit("mcg/kg/min"))
    cohort = prepared(tmp_path, layout, encounters=stays, obs=obs, scales=scales, items=items)

    assert "007" not in labels_of(cohort, "died")  # away from hour 11 to hour 13
    rates = [(hour, 0.1) for hour in range(9, 13)]
    assert recorded(cohort, "8", "norepinephrine")[:4] == recorded(cohort, "9", "norepinephrine")[:4] == rates


def test_patients_without_an_outcome_yet_are_scored(tmp_path):
    from icucast.api.prepare import prepare_for

    training = prepared(tmp_path)
    export, layout = write_export(tmp_path, encounters=TABLES["encounters"].drop("Status"))
    assert recorded(prepare_for(training, export, layout=layout), "9", "heart_rate") == [(1, 60)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('patient = "mrn"', 'patinet = "mrn"', r"\[stays\]: unknown key 'patinet'. The keys are .*patient"),
        ('id = "Encounter No"\n', "", r"\[stays\] has no id"),
        ('time = "Time"', "time = true", r"\[\[events\]\] scales: time is True"),
        ('value = "Result"\n', "", "has name and no value"),
        ('unit = "kg"', 'units = "kg"', "columns, Weight: unknown key 'units'"),
        ('on = "item"', 'using = "item"', "join: unknown key 'using'"),
        ("names = {", 'patterns = { "(" = "x" }\nnames = {', "is no regular expression"),
        ("[labels]", "[labels", "is not TOML"),
        ('table = "scales"', 'table = "weights"', "has no table weights, .* Its tables are: encounters.csv, items.csv"),
        ('value = "Result"', 'value = "Reading"', "no column Reading in .*obs.csv or .*items.csv.* Taken At"),
        ('on = "item"', 'on = ["item", "id"]', "no column id in .*items.csv"),
        (
            'start = "ICU In"\nend = "ICU Out"\n',
            "",
            "Taken At holds timestamps, and the layout gives the stays no start",
        ),
        ('id = "Encounter No"', 'id = "MRN"', "row 3: MRN 'a' is listed again, differently"),
        ('id = "Encounter No"', 'id = "Age"\nwhere = { Ward = "south" }', "No event .* in no stay of the cohort"),
        ('id = "Encounter No"', 'id = "Age"\nwhere = { Ward = "east" }', "has no row with Ward in east"),
        (", Alive = 0", "", "row 2: died is 'Alive'"),
    ],
)
def test_a_mistake_gets_one_message_and_nothing_is_written(tmp_path, old, new, message):
    export, layout = write_export(tmp_path, LAYOUT.replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        icucast.prepare(export, tmp_path / "cohort", layout=layout, hours=12)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export", "layout.toml"]


def test_a_patient_is_known_by_a_usual_column_that_the_layout_forgot(tmp_path):
    assert list(prepared(tmp_path, LAYOUT.replace('patient = "mrn"', "")).stays.patient) == ["a", "a", "b", "c"]


@pytest.mark.parametrize(
    ("times", "message"), [([44256.5, 44256.6, 44257.2], "spreadsheet's number"), ([60, 2400, 1500], "time_unit")]
)
def test_dates_and_minutes_do_not_pass_for_hours(tmp_path, times, message):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, scales=TABLES["scales"].with_columns(Time=pl.Series(times)))


def test_the_audit_lists_unknown_names_and_applies_no_match(tmp_path):
    layout = LAYOUT.replace('"Hart rate" = "heart_rate", ', "")
    cohort = prepared(tmp_path, layout)
    assert "used as they are: Hart rate (heart_rate?), Pain." in cohort.summary
    assert re.search(r"built-in model finds 2 of its \d+ inputs: age, temperature\.", cohort.summary)
    assert re.search(r"built-in model lacks \d+ of its \d+ inputs: heart_rate, ", cohort.summary)
    assert "heart_rate" not in {variable.concept for variable in cohort.variables}

    layout = layout.replace('unit = "uom"', 'unit = "uom"\nothers = "catalogue"')
    assert "not read from obs.csv: Hart rate (heart_rate?), Pain." in prepared(tmp_path, layout).summary
    renamed = icucast.prepare(tmp_path / "export", layout=tmp_path / "layout.toml", hours=12, rename="Hart rate=HR")
    assert "heart_rate" in {variable.concept for variable in renamed.variables}


def test_ids_that_lost_their_zeros_in_one_table_are_refused(tmp_path):
    stays = TABLES["encounters"].with_columns(pl.Series("Encounter No", ["007", "07", "08", "010"]))
    with pytest.raises(InputError, match="has 10, 7, 8, which the stays spell with other leading zeros"):
        prepared(tmp_path, encounters=stays, obs=TABLES["obs"].with_columns(pl.col("Encounter No").cast(int)))


def test_a_draft_finds_when_a_result_was_known_and_leaves_out_what_has_no_time(tmp_path):
    obs = TABLES["obs"].rename({"item": "FLO_ID"}).with_columns(RESULTED_DTTM=pl.lit("2021-03-02 02:30:00"))
    codes = pl.DataFrame({"Encounter No": "9", "ICD10": ["A41", "I10"]})
    export, _ = write_export(tmp_path, obs=obs, items=TABLES["items"].rename({"item": "FLO_ID"}), codes=codes)
    with pytest.raises(InputError, match="drafted"):
        icucast.prepare(export, tmp_path / "cohort")
    cohort = icucast.prepare(export, layout=tmp_path / "cohort.layout.toml", hours=12)
    assert recorded(cohort, "9", "Hart rate") == [(2, 60)]


def test_a_dictionary_that_would_multiply_rows_is_refused(tmp_path):
    items = pl.concat([TABLES["items"], TABLES["items"][:1].with_columns(label=pl.lit("Pulse"))])
    with pytest.raises(InputError, match="different rows for item 1"):
        prepared(tmp_path, items=items)


def test_a_folder_that_is_not_understood_gets_a_draft_that_maps_nothing_on_a_guess(tmp_path):
    export, _ = write_export(tmp_path)
    file = tmp_path / "cohort.layout.toml"
    with pytest.raises(InputError, match=r"has no stay_id column.*drafted in .*cohort.layout.toml"):
        icucast.prepare(export, tmp_path / "cohort")

    assert '# "Hart rate" = "heart_rate"' in file.read_text()
    draft = tomllib.loads(file.read_text())
    assert draft["stays"] == {
        "table": "encounters.csv",
        "id": "Encounter No",
        "patient": "MRN",
        "start": "ICU In",
        "end": "ICU Out",
        "static": {"Age": "age"},
    }
    cohort = icucast.prepare(export, layout=file, hours=12)
    assert recorded(cohort, "9", "Hart rate") == [(1, 60)]
    assert recorded(cohort, "9", "weight") == [(3, 61.5)]
    assert not cohort.outcomes

    file.write_text("# corrected")
    with pytest.raises(InputError, match=r"(?s)Or correct this layout.*\[stays\]"):
        icucast.prepare(export, tmp_path / "cohort")
    assert file.read_text() == "# corrected"
