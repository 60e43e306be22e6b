"""Values as exports hold them, in training."""

import numpy as np
import polars as pl
import pytest
from cohort_views import recorded, variable_names

from icucast import InputError, prepare
from icucast.ingest.coding import Coder


def table(name, *cells, unit=None, stays=1):
    """Each stay has these cells at hours 1, 2 and so on."""
    rows = [(str(stay), hour + 1.0, name, str(cell), unit) for stay in range(stays) for hour, cell in enumerate(cells)]
    return pl.DataFrame(rows, {"stay_id": str, "time": float, "variable": str, "value": str, "unit": str}, orient="row")


def values(cohort, name):
    return [value for _, value in recorded(cohort, 0, name)]


@pytest.mark.parametrize(
    ("name", "unit", "cells", "expected"),
    [
        ("GCS", None, ["3T", "10 T", "15"], [3, 10, 15]),
        ("lactate", None, ["9 H", ">6 H", "0.4 L", "2*", "18 mg/dL"], [9, 6, 0.4, 2, 1.998]),
        ("urine", None, ["70mL", "1.2 L", "nil"], [70, 1200, 0]),
        ("urine", "mL", ["5 L"], [5]),
        ("urine", None, [0.09, 0.2], [90, 200]),
        ("GCS", None, ["14/15", "E3V4M6", "3/4"], [14, 13]),
        ("lactate", None, ["9 CH", "0.3 CL", "'9.1"], [9, 0.3, 9.1]),
        ("marker", None, [*np.arange(14) / 2, *["haemolysed"] * 30], list(np.arange(14) / 2)),
        ("PTT", None, ["60 H", "61 h"], [60, 61]),
        ("GCS", None, ["E3VtM5", "E1 VT M1"], [9, 3]),
        ("creatinine", None, ["1.2 (0.6-1.1)", "1.5 H [0.6 - 1.1]"], [1.2, 1.5]),
        ("base excess", None, ["\u20133", "2"], [-3, 2]),
        ("FiO2", None, ["RA", "40", "Room air", "30"], [0.21, 0.4, 0.21, 0.3]),
        ("creatinine", "uM", [88.4], [1]),
        ("MCV", None, ["78 L"], [78]),
        ("age", None, ["90+", "> 89"], [90, 89]),
        ("urine protein", "mg/dL", ["NEG", "30", "TR", "2+"], [0, 30, 15, 100]),
        ("marker", None, ["NEG", "negative", "NEG", "100", "7H", "2+"], [0, 0, 0, 100, 7, 2]),
        ("drain", None, ["70mL", "30", "40", "0.1 liters", "20 ml"], [70, 30, 40, 100, 20]),
        ("culture", None, ["NEG", "POS"], ["NEG", "POS"]),
        ("ward", None, ["4A", "4C", "5H", "6"], ["4A", "4C", "5H", "6"]),
        ("WBC", "x1000/uL", [8.8], [8.8]),
        ("pH", None, [-1, -1, -1, 0, 7.4], [7.4]),
        ("marker", None, [-999, -1, -1, 9999, 12, 14], [12, 14]),
        ("ALT", "U/L", [9999, 40, 300], [40, 300]),
        ("base excess", None, [-1, 2, 3], [-1, 2, 3]),
        ("trend", None, [-1, 0, 1], [-1, 0, 1]),
        ("volume", None, [999, 700, 1200], [999, 700, 1200]),
        ("glucose", None, [7, 5], [126.112, 90.08]),
        ("PaO2", None, [12], [90.007]),
        ("creatinine", None, [88.4], [1]),
        ("Hct", None, [0.31], [31]),
        ("sex", None, ["F", "female", "F"], ["F", "F", "F"]),
    ],
)
def test_cells_are_read(name, unit, cells, expected):
    assert values(prepare(table(name, *cells, unit=unit)), name) == expected


@pytest.mark.parametrize(
    ("name", "ending"), [("BP", "_bp"), ("Blood Pressure (mmHg)", "_bp"), ("NIBP", "_bp_noninvasive")]
)
def test_a_blood_pressure_becomes_its_parts(name, ending):
    cohort = prepare(table(name, "120/80", "55/30 (38)"))
    found = {variable.concept: values(cohort, variable.name) for variable in cohort.variables}
    assert found == {f"systolic{ending}": [120, 55], f"diastolic{ending}": [80, 30], f"mean{ending}": [38]}
    assert variable_names(prepare(pl.concat([table(name, "120/80"), table("HR", 80)]), drop=name)) == {"HR"}


def test_other_pairs_are_split_only_where_they_are_too_many_for_categories():
    assert values(prepare(table("PAP", *(f"{30 + step}/15" for step in range(14)))), "PAP diastolic") == [15] * 14
    assert values(prepare(table("setting", "12/5", "10/5")), "setting") == ["12/5", "10/5"]


def test_a_unit_that_only_many_stays_give_away_is_converted_and_said():
    cohort = prepare(table("lactate", 18, stays=25))
    assert values(cohort, "lactate") == [1.998]
    assert "converted from mg/dL" in cohort.audit.notes[0]
    assert values(prepare(table("lactate", 18)), "lactate") == [18]
    assert values(prepare(table("lactate", 18, stays=25), unit={"lactic acid": "mmol/L"}), "lactate") == [18]


def test_units_that_are_unclear_or_mixed_are_refused():
    with pytest.raises(InputError, match=r"mmol/L or g/L.*--unit glucose="):
        prepare(table("glucose", 3.5))
    other_site = table("glucose", 7, stays=5).with_columns(stay_id="b" + pl.col("stay_id"))
    with pytest.raises(InputError, match=r"In some stays the values of glucose .* mmol/L"):
        prepare(pl.concat([table("glucose", 120, stays=20), other_site]))


def test_spellings_of_one_concept_are_one_variable():
    events = pl.concat([table("HR", 80, 81), table("Heart Rate", 90), table("Herzschlag", 70)])
    assert values(prepare(events, rename="Herzschlag=HR"), "HR") == [70, 80, 90, 81]
    assert values(prepare(events, drop="Heart Rate"), "HR") == [80, 81]
    with pytest.raises(InputError, match="--rename Herz matches no variable"):
        prepare(events, rename="Herz=HR")


def test_a_variable_that_loses_values_is_named_without_free_text():
    events = [
        table("lactate", 2, 3, "haemolysed"),
        table("pH", 7.4, -1),
        table("sodium", 140, "called Mrs Okafor 555 0101"),
        table("temp", 37, 735),
        table("HR", *[80] * 40, "off"),
    ]
    assert prepare(pl.concat(events)).audit.notes == [
        'lactate loses 1 of its 3 values: 1 with text that is no number, such as "haemolysed".',
        'pH loses 1 of its 2 values: 1 with a code for missing, such as "-1".',
        "sodium loses 1 of its 2 values: 1 with text that is no number, such as one of the form "
        '"xxxxxx xxx xxxxxx 99".',
        "temp loses 1 of its 2 values: 1 outside its range of 10 to 47 C, such as one near 700.",
    ]


def test_catalogued_variables_are_kept_first():
    events = pl.concat([table("alarm", 1, stays=9), table("bed", 2, stays=5), table("lactate", 2)])
    cohort = prepare(events, max_variables=2)
    assert variable_names(cohort) == {"alarm", "lactate"}
    assert cohort.audit.notes[0].endswith("Left out are bed.")


def test_every_row_given_twice_is_counted_once():
    events = pl.concat([table("HR", 80, 81), table("urine", 50)])
    cohort = prepare(pl.concat([events, events]))
    assert np.array_equal(cohort.events.value, prepare(events).events.value)
    assert cohort.audit.rows["events"] == {"kept": 3, "repeated": 3}


def test_free_text_is_in_no_variable():
    wide = pl.DataFrame({"stay_id": range(40), "time": 1, "HR": 80, "Remarks": "Ada Quill is to call"})
    seen_by = pl.Series([*(f"Dr {letter}" for letter in "ABC"), *[None] * 37])
    plan = pl.Series(["tell the son, Bo Quill", *["ward", "home"] * 19, "home"])
    cohort = prepare(wide.with_columns(seen_by=seen_by, plan=plan))
    assert {variable.name: variable.levels for variable in cohort.variables} == {"HR": (), "plan": ("home", "ward")}
    assert "Quill" not in cohort.summary
    assert "Remarks" in variable_names(prepare(wide, category="Remarks"))


def test_a_long_note_is_no_fault():
    note = "Slept well. " * 2000
    events = pl.concat([table("HR", 80), table("handover", note)]).with_columns(scan=pl.lit("0" * 20_000))
    stays = pl.DataFrame({"stay_id": ["0"], "history": note})
    assert variable_names(prepare(events, stays=stays)) == {"HR"}


def test_a_comma_is_read_live_where_only_one_reading_is_usual():
    coder = Coder(prepare(pl.concat([table("glucose", 100), table("lactate", 2), table("marker", 5)])).variables)
    coded = coder.code_forms(*coder.forms_of((name, "1,250", None, 1) for name in ("glucose", "lactate", "marker")))
    assert coded.value[coded.status == 0].tolist() == [1250, 1.25]


def test_times_in_days_are_refused_in_training():
    labs = table("pH", *[7.4] * 8).with_columns(pl.col("time") * 6)
    days = pl.concat([table("HR", *[80] * 48), labs]).with_columns(pl.col("time") / 24)
    with pytest.raises(InputError, match="--time-unit days"):
        prepare(days)
    assert len(values(prepare(days, time_unit="days"), "pH")) == 8


def test_an_impossible_value_is_quoted_in_the_unit_of_its_range():
    assert 'such as "9008"' in prepare(table("glucose", 7, 6, 500, unit="mmol/L", stays=5)).summary
