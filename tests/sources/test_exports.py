"""Exports in other shapes than three clean tables: workbooks, one sheet for everything, frames from databases."""

from datetime import datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
from cohort_views import labels_of, recorded, variable_names

from icucast import InputError, prepare

EVENTS = pd.DataFrame({"stay_id": [1, 2], "time": [1, 2], "variable": "HR", "value": [80, 90]})
SHEET = pl.DataFrame(
    {
        "stay_id": [1, 1, 2],
        "hadm_id": [11, 11, 12],
        "time": [1, 2, 1],
        "end": [90, 90, 70],
        "age": [60, 60, 50],
        "HR": [80, 81, 70],
        "died": [1, 1, 0],
    }
)


def test_a_workbook_with_a_sheet_for_each_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "study.xlsx") as book:
        pd.DataFrame({"stay_id": [1, 2], "died": [True, False]}).to_excel(book, sheet_name="Labels", index=False)
        pd.DataFrame({"stay_id": [1, 2], "patient_id": "p"}).to_excel(book, sheet_name="stays", index=False)
        EVENTS.to_excel(book, sheet_name="Vitals", index=False)
    cohort = prepare(tmp_path / "study.xlsx")
    assert (labels_of(cohort, "died"), list(cohort.patients)) == ({"1": 1, "2": 0}, ["p", "p"])
    assert recorded(cohort, 2, "HR") == [(2, 90)]


@pytest.mark.parametrize("name", ["outcomes.csv", "labels_v2.csv", "predictions.csv"])
def test_outcomes_that_lie_in_the_folder_are_no_inputs(tmp_path, name):
    EVENTS.to_csv(tmp_path / "labs.csv")
    (tmp_path / name).write_text("stay_id,time,died\n1,48,1\n2,48,0\n")
    cohort = prepare(tmp_path)
    assert variable_names(cohort) == {"HR"}
    assert name in cohort.audit.notes[0]


def test_one_wide_sheet_holds_facts_measurements_and_labels():
    cohort = prepare(SHEET, labels=SHEET, outcome="died", static="age")
    assert (cohort.facts, cohort.channels) == (("age",), ("HR",))
    assert recorded(cohort, 1, "age") == [(None, 60)]
    assert cohort.examples.labels[:, 0].tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"labels": SHEET}, "--outcome"), ({"static": "HR"}, "HR changes within stay 1"), ({"static": "sex"}, "--stays")],
)
def test_what_a_wide_sheet_cannot_give(options, message):
    with pytest.raises(InputError, match=message):
        prepare(SHEET, **options)


def test_a_row_of_totals_is_no_stay():
    sheet = pl.DataFrame({"stay_id": ["1", "2", "Total"], "time": [1, 1, None], "urine": [30, 40, 70]})
    assert list(prepare(sheet).stays.id) == ["1", "2"]


@pytest.mark.parametrize(
    ("events", "message"), [(EVENTS[:0], "no rows"), (EVENTS.assign(time=-5), "No timed variable")]
)
def test_static_facts_do_not_hide_that_every_event_is_lost(events, message):
    with pytest.raises(InputError, match=message):
        prepare(events, stays=pl.DataFrame({"stay_id": [1, 2], "age": 50}), static="age")


def test_typed_ids_meet_their_text(tmp_path):
    (tmp_path / "labels.csv").write_text("stay_id,died\n10,1\n20,0\n")
    for ids in ([10, 20], [10.0, 20.0], ["10.0", "20.0"], [Decimal("10.00"), Decimal("20.00")]):
        events = pl.DataFrame({"stay_id": ids, "time": 1, "HR": 80})
        assert labels_of(prepare(events, labels=tmp_path / "labels.csv"), "died") == {"10": 1, "20": 0}


def test_ids_respelled_in_a_second_table_do_not_become_other_stays():
    vitals = pl.DataFrame({"stay_id": ["1", "2", "3"], "time": 1, "HR": 80})
    labs = pl.DataFrame({"stay_id": ["001", "002", "003"], "time": 1, "lactate": 2})
    with pytest.raises(InputError, match="It has 001"):
        prepare([vitals, labs])


def test_units_in_columns_of_their_own():
    sheet = pl.DataFrame({"stay_id": [1, 2], "time": 1, "weight": [2000, 2], "Weight unit": ["g", "kg"]})
    cohort = prepare(sheet)
    assert [recorded(cohort, stay, "weight") for stay in (1, 2)] == [[(1, 2)]] * 2
    assert variable_names(cohort) == {"weight"}


def test_grades_with_their_wording_are_numbers():
    cohort = prepare(EVENTS.assign(variable="GCS eye", value=["4 Spontaneously", "3 To speech"]))
    assert recorded(cohort, 2, "GCS eye") == [(2, 3)]


def test_the_stays_table_may_hold_the_labels():
    stays = SHEET.drop("time", "HR").unique()
    assert [outcome.name for outcome in prepare(EVENTS, stays=stays, labels=stays, static="age").outcomes] == ["died"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": pl.DataFrame({"stay_id": [1], "Prediction time": 5, "died": 1})}, "--column time=Prediction time"),
        ({"columns": "patient_id=mrn"}, "patient_id=mrn names no column"),
        ({"category": "ward"}, "--category ward matches no variable"),
        ({"encoding": "ansi-ish"}, "no encoding"),
        ({"hours": "24"}, "--hours"),
    ],
)
def test_slips_in_names_are_not_passed_over(options, message):
    with pytest.raises(InputError, match=message):
        prepare(EVENTS, **options)


def test_a_pandas_series_of_labels():
    labels = pd.Series([1, 0], index=pd.Index([2, 1], name="stay_id"), name="died")
    assert labels_of(prepare(EVENTS, labels=labels), "died") == {"1": 0, "2": 1}


@pytest.mark.parametrize(("time", "hour"), [(pd.to_datetime(["2021-03-14"]), 24), (["14MAR2021:15:30:00"], 15.5)])
def test_dates_from_pandas_and_sas(time, hour):
    stays = pl.DataFrame({"stay_id": [1], "start": [datetime(2021, 3, 14)]})
    cohort = prepare(pd.DataFrame({"stay_id": [1], "time": time, "lactate": [2]}), stays=stays)
    assert recorded(cohort, 1, "lactate") == [(hour, 2)]


def test_age_counts_birthdays_and_no_century_is_guessed():
    stays = pl.DataFrame({"stay_id": [1, 2], "start": "2021-03-14 00:00", "dob": ["2020-03-14", "1955-03-15"]})
    cohort = prepare(EVENTS, stays=stays, static="age")
    assert [recorded(cohort, stay, "age") for stay in (1, 2)] == [[(None, 1)], [(None, 65)]]
    with pytest.raises(InputError, match="four digits"):
        prepare(EVENTS, stays=stays.with_columns(dob=pl.lit("15/03/55")), static="age")


@pytest.mark.parametrize("codes", [[1, 2], [-1, 1]])
def test_two_classes_under_other_codes_are_no_numeric_outcome(codes):
    events = pl.DataFrame({"stay_id": range(10), "time": 1, "HR": 80})
    with pytest.raises(InputError, match="two classes"):
        prepare(events, labels=pl.DataFrame({"stay_id": range(10), "died": codes * 5}))


def test_a_saved_cohort_knows_its_clock_and_its_times(tmp_path):
    prepare(pl.DataFrame({"stay_id": [1], "time": "2021-03-14T08:00+01:00", "HR": 80}), tmp_path / "cohort")
    labels = pl.DataFrame({"stay_id": [1], "time": "2021-03-14T09:00Z", "died": 1})
    cohort = prepare(tmp_path / "cohort", tmp_path / "labelled", labels=labels)
    assert list(cohort.examples.time) == [2]
    with pytest.raises(InputError, match="cannot move"):
        prepare(tmp_path / "labelled", hours=6)
    with pytest.raises(InputError, match="offset"):
        prepare(tmp_path / "cohort", labels=labels.with_columns(time=pl.lit("2021-03-14 09:00")))


def test_round_ids_as_r_writes_them():
    events = pl.DataFrame({"stay_id": ["99999", "1e+05", "1.2e+07"], "time": 1, "HR": 80})
    labels = pl.DataFrame({"stay_id": [99999, 100000, 12000000], "died": [0, 1, 0]})
    assert labels_of(prepare(events, labels=labels), "died") == {"99999": 0, "100000": 1, "12000000": 0}
    with pytest.raises(InputError, match="rounded"):
        prepare(events.with_columns(stay_id=pl.lit("1.23457e+06")))


@pytest.mark.parametrize(
    ("cells", "positive"), [(["Alive", "EXPIRED"], "Expired"), (["Alive", "Expired"], "died=expired"), ([1, 2], "2")]
)
def test_the_positive_class_is_named(cells, positive):
    labels = pl.DataFrame({"stay_id": [1, 2], "died": cells})
    assert labels_of(prepare(EVENTS, labels=labels, positive=positive), "died") == {"1": 0, "2": 1}


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["Alive", "Expired", None], {}, "--positive Expired"),
        (["Alive", "Expired", None], {"outcome": "died"}, "--positive Expired"),
        (["Alive", "Expired", None], {"positive": "Dead"}, "matches no label"),
        (["Alive", "Expired", "maybe"], {"positive": "Expired"}, "row 3: died is 'maybe'"),
    ],
)
def test_no_class_is_guessed(cells, options, message):
    with pytest.raises(InputError, match=message):
        prepare(EVENTS, labels=pl.DataFrame({"stay_id": [1, 2, 2], "died": cells}), **options)


def test_rows_given_twice_count_once_and_equal_amounts_twice():
    events = pl.DataFrame({"stay_id": 1, "time": [1, 2, 2, 3], "variable": ["HR", *["urine"] * 3], "value": 50})
    for copies in (1, 2, 3):
        cohort = prepare(pl.concat([events] * copies))
        assert recorded(cohort, 1, "urine") == [(2, 50), (2, 50), (3, 50)]
        assert recorded(cohort, 1, "HR") == [(1, 50)]
        assert cohort.audit.rows["events"].get("repeated", 0) == 4 * (copies - 1)


def test_amounts_count_once_where_only_their_table_is_given_twice():
    vitals = pl.DataFrame({"stay_id": 1, "time": [1, 2, 3], "variable": "HR", "value": 80})
    urine = pl.DataFrame({"stay_id": 1, "time": [1, 2, 2, 3], "variable": "urine", "value": [70, 50, 50, 60]})
    assert recorded(prepare([vitals, pl.concat([urine] * 2)]), 1, "urine") == [(1, 70), (2, 50), (2, 50), (3, 60)]


def test_a_full_width_name_is_the_same_variable():
    for name, wide in (("HR", "\uff28\uff32"), ("XY", "\uff38\uff39")):
        long = pl.DataFrame({"stay_id": 1, "time": [1, 2, 3], "variable": [name, wide, name], "value": 80})
        for events in (long, long.pivot("variable", values="value")):
            assert recorded(prepare(events), 1, name) == [(1, 80), (2, 80), (3, 80)]


@pytest.mark.parametrize("midnight", ["2021-03-15", "2021-03-15 00:00"])
def test_a_bare_date_is_midnight_only_among_timestamps(midnight):
    times = ["2021-03-14 22:00", "2021-03-14 23:00", midnight, "2021-03-15 01:00", "2021-03-15"]
    cohort = prepare(pl.DataFrame({"stay_id": 1, "time": times, "variable": [*["HR"] * 4, "lactate"], "value": 5}))
    assert [time for time, _ in recorded(cohort, 1, "HR")] == [0, 1, 2, 3]
    assert recorded(cohort, 1, "lactate") == [(26, 5)]


@pytest.mark.parametrize("mark", "-/.")
def test_a_short_year_may_come_first(mark):
    times = [time.replace("-", mark) for time in ("21-03-11 08:30", "21-03-12 08:30")]
    events = pl.DataFrame({"stay_id": 1, "time": times, "HR": 80})
    with pytest.raises(InputError, match="--date-order ymd"):
        prepare(events)
    assert recorded(prepare(events, date_order="ymd"), 1, "HR") == [(0, 80), (24, 80)]
    last = events.with_columns(time=pl.Series([f"{day}{mark}03{mark}21 08:30" for day in (13, 14)]))
    assert recorded(prepare(last), 1, "HR") == [(0, 80), (24, 80)]


@pytest.mark.parametrize(
    ("end", "options"), [("44270.5", {}), ("44270.5", {"time_unit": "minutes"}), ("2031-03-15 12:00", {})]
)
def test_no_stay_lasts_years(end, options):
    stays = pl.DataFrame({"stay_id": [1, 2], "start": "2021-03-11 08:30", "end": end})
    with pytest.raises(InputError, match="row 1: end is"):
        prepare(EVENTS, stays=stays, **options)


def test_an_end_in_9999_is_unknown():
    stays = pl.DataFrame({"stay_id": [1, 2], "start": "2021-03-11 08:30", "end": ["9999-12-31", "2021-03-14 08:30"]})
    assert prepare(EVENTS, stays=stays).stays.end.tolist() == pytest.approx([float("nan"), 72], nan_ok=True)


def test_age_and_sex_on_every_row_of_a_wide_table_are_the_facts_of_its_long_form():
    wide = pl.DataFrame(
        {
            "stay_id": ["a", "a", "a", "b", "b"],
            "time": [3.0, 1.0, 2.0, 1.0, 2.0],
            "heart_rate": [82, 80, 81, 90, 91],
            "Age": [71, 70, 70, 55, 55],  # a birthday in the third hour
            "gender": ["F", "NA", "F", "M", "M"],
        }
    )
    facts = [("a", "Age", "70"), ("a", "gender", "F"), ("b", "Age", "55"), ("b", "gender", "M")]
    rows = [(stay, time, "heart_rate", str(rate)) for stay, time, rate, *_ in wide.rows()]
    rows += [(stay, None, name, value) for stay, name, value in facts]
    long = pl.DataFrame(rows, ["stay_id", "time", "variable", "value"], orient="row")
    found, expected = (prepare(table, hours=3) for table in (wide, long))
    assert found.variables == expected.variables
    assert found.events.value.tolist() == expected.events.value.tolist()
