import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from cohort_views import recorded
from hypothesis import given
from hypothesis import strategies as st

from icucast import InputError, prepare
from icucast.api.prepare import prepare_for
from icucast.ingest import build, gathering
from icucast.ingest.coding import Coder
from icucast.ingest.events import sort_events

ROWS = [
    ("a", 1.0, "Temp", "100.4", "F"),
    ("a", 2.0, "Temp", "38", "C"),
    ("a", 3.0, "temp", "100.4", None),
    ("a", 30.0, "Lactate", "<0.5", "mmol/L"),
    ("a", None, "age", "300", None),
    ("b", 1.0, "rhythm", "AF", None),
    ("b", 2.0, "rhythm", "sinus", None),
    ("b", 3.0, "Creatinine", "97", "umol/L"),
]


def frame(rows):
    schema = {"stay_id": str, "time": float, "variable": str, "value": str, "unit": str}
    return pl.DataFrame(rows, schema, orient="row")


def content(cohort):
    return cohort.variables, [array.tolist() for array in vars(cohort.events).values()]


def test_units_are_converted_exactly():
    assert prepare(frame(ROWS)).events.value[:5].tolist() == [90, 38, 38, 38, 0.5]


def test_live_coding_equals_the_files():
    cohort = prepare(frame(ROWS))
    coder = Coder(cohort.variables)
    ordered = sorted(ROWS, key=lambda row: (row[0], row[1] or 0))
    coded = coder.code_forms(*coder.forms_of((name, value, unit, time) for _, time, name, value, unit in ordered))
    assert [coded.variable.tolist(), coded.value.tolist()] == content(cohort)[1][2:]
    assert coder.code_forms(*coder.forms_of([("Temp", 100.4, "F", 1.0)])).value == 38


def test_row_order_and_block_size_change_nothing(monkeypatch):
    expected = content(prepare(frame(ROWS)))
    for module in (build, gathering):
        monkeypatch.setattr(module, "BLOCK", 3)
    assert content(prepare(frame(ROWS[::-1]))) == expected


def test_later_events_shape_no_variable():
    later = [("a", 49.0, "new", "1", None), ("b", 49.0, "rhythm", "VT", None), ("b", 50.0, "Temp", "3", "kg")]
    assert content(prepare(frame(ROWS + later))) == content(prepare(frame(ROWS)))


def test_values_that_fit_no_known_unit_are_kept_and_ids_are_not():
    rows = [(str(stay), 1.0, "creatinine", "-15", None) for stay in range(30)]
    rows += [(str(stay), None, "name", f"Person {stay}", None) for stay in range(30)]
    cohort = prepare(frame(rows))
    assert [(item.name, item.concept) for item in cohort.variables] == [("creatinine", None)]
    assert set(cohort.events.value) == {-15}


def test_a_prepared_cohort_takes_options_as_raw_data_does(tmp_path):
    prepare(frame(ROWS), tmp_path / "cohort")
    options = {"labels": pl.DataFrame({"stay_id": ["a"], "died": [1]}), "hours": 24, "drop": "age"}
    again, direct = prepare(tmp_path / "cohort", **options), prepare(frame(ROWS), **options)
    assert content(again) == content(direct)
    assert again.audit.rows == direct.audit.rows
    with pytest.raises(InputError, match="--tasks cannot apply"):
        prepare(tmp_path / "cohort", tasks="autoselect")


def test_an_earlier_hour_does_not_lose_the_labels_of_short_stays():
    table = pl.DataFrame({"stay_id": ["a", "b"], "end": [100, 30], "died": [0, 1]})
    cohort = prepare(frame(ROWS), stays=table, labels=table)
    with pytest.raises(InputError, match="Give --labels again"):
        prepare(cohort, hours=24)
    again = prepare(cohort, hours=24, labels=table)
    assert (again.examples.labels.tolist(), again.audit.flow) == ([[0], [1]], [("read", 2)])


def test_scoring_uses_the_models_variables():
    model = prepare(frame(ROWS))
    rows = frame([("c", 0.5, "RHYTHM", "Sinus", None), ("c", 1.0, "new", "1", None)])
    for data in (rows, prepare(rows)):
        cohort = prepare_for(model, data)
        assert content(cohort) == (model.variables, [[0, 1], [0.5], [3], [1]])
        assert "never saw them: new" in cohort.audit.notes[-1]
    with pytest.raises(InputError, match="lacks 4 of the model's 5"):
        prepare_for(model, frame([(str(stay), 40.0, "Temp", "37", None) for stay in range(9)]))


def test_a_bare_number_among_converted_ones_is_not_guessed():
    stated = [("a", 1.0, "creatinine", "88.4", "umol/L"), ("a", 2.0, "creatinine", "176.8", "umol/L")]
    model = prepare(frame([*stated, ("a", 3.0, "creatinine", "70", None)]))
    assert recorded(model, "a", "creatinine") == [(1, pytest.approx(1, abs=0.01)), (2, pytest.approx(2, abs=0.01))]
    with pytest.raises(InputError, match="Add a unit column"):
        prepare_for(
            model, frame([(str(stay), 40.0, "creatinine", value, None) for stay in range(10) for value in "89"])
        )


def test_rows_that_lost_their_time_make_no_static_fact():
    timed = [("a", 1.0, "HR", "80", None), ("a", 1.0, "weight", "71", None)]
    untimed = [("a", None, "HR", "0", None), ("a", None, "HR", "20", None), ("a", None, "weight", "70", None)]
    assert prepare(frame(timed + untimed)).facts == ("weight",)


def test_categories_spelled_otherwise_than_in_training_are_named():
    model = prepare(frame(ROWS))
    cohort = prepare_for(model, frame([("c", 1.0, "rhythm", "afib", None), ("c", None, "age", "50", None)]))
    assert "none of its categories (AF, sinus)" in cohort.audit.notes[0]


def test_a_prepared_cohort_gives_a_model_its_codes():
    def codes(*texts):
        return frame([("a", float(hour), "ward", text, None) for hour, text in enumerate(texts)])

    numeric = prepare(codes("700", "4"))
    cohort = prepare_for(prepare(codes("4", "700", "ICU"), category="ward"), numeric)
    assert recorded(cohort, "a", "ward") == [(0, "700"), (1, "4")]
    with pytest.raises(InputError, match="--category ward"):
        prepare_for(prepare(codes("4", "4.0"), category="ward"), numeric)


TIMES = st.sampled_from([-np.inf, 0.0, 1.0, 1.0 + 1e-9, 1.0 + 2e-9, 47.5])


@given(st.lists(st.tuples(st.integers(0, 2), TIMES, st.integers(0, 2), st.integers(-2, 2)), min_size=1))
def test_sorting_equals_a_plain_sort(rows):
    stay, time, variable, value = map(np.array, zip(*rows, strict=True))
    events = sort_events(3, stay, time, variable.astype(np.int16), value.astype(np.float32))
    stays = np.repeat(np.arange(3), np.diff(events.offsets))
    assert list(zip(stays, events.time, events.variable, events.value, strict=True)) == sorted(rows)


def test_a_prepared_cohort_is_read_again_without_a_table_library(tmp_path):
    prepare(frame(ROWS), tmp_path / "cohort")
    code = "import sys; sys.modules['polars'] = None; "
    code += "from icucast import prepare; print(prepare(sys.argv[1], hours=2).hours)"
    assert float(subprocess.check_output([sys.executable, "-c", code, tmp_path / "cohort"])) == 2


def test_new_labels_leave_the_prepared_cohort_as_it_was():
    cohort = prepare(frame(ROWS))
    labels = pl.DataFrame({"stay_id": ["b", "a"], "patient_id": "p", "died": [1, 0]})
    for labelled in (prepare(cohort, labels=labels), prepare(frame(ROWS[::-1]), labels=labels)):
        assert labelled.examples.labels.tolist() == [[0], [1]]
        assert labelled.stays.patient.tolist() == ["p", "p"]
    assert cohort.stays.patient.tolist() == ["a", "b"]
    assert "labels" not in cohort.audit.rows
