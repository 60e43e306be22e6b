"""Tables as people save them give the cohort of the clean one, or a message that names the cause."""

import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from icucast import InputError, prepare

HEADER = "stay_id,time,variable,value\n"
CLEAN = """stay_id,time,variable,value
007,2021-03-14 08:00:00,HR,88
007,2021-03-14 08:45:00,Temp,37.2
007,,sex,F
7,2021-04-02 11:30:00,Urine,1250.5
7,2021-04-02 13:30:00,HR,101
"""
EXPECTED = [
    ("007", -np.inf, "sex", "F"),
    ("007", 0, "HR", 88),
    ("007", 0.75, "Temp", 37.2),
    ("7", 0, "Urine", 1250.5),
    ("7", 2, "HR", 101),
]


def rows(cohort):
    events = cohort.events
    ids = np.repeat(cohort.stays.id, np.diff(events.offsets))
    variables = [cohort.variables[place] for place in events.variable]
    return [
        (stay, time, item.name, item.levels[int(value)] if item.levels else float(str(value)))
        for stay, time, item, value in zip(ids, events.time, variables, events.value, strict=True)
    ]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="events.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def day_first(text):
    return text.replace("2021-03-14", "14/03/2021").replace("2021-04-02", "02/04/2021")


SAVED_AS = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1250,5", "1.250,5"),
    "thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title and blanks": "Export, ward 3\n\n" + CLEAN.replace("\n7,", "\n\n  \n7,") + ",,,\n",
    "header": CLEAN.replace("stay_id", " Stay_ID "),
    "stray period": CLEAN.replace("HR,101", "HR.,101"),
    "a client's last line": CLEAN + "\n(5 rows affected)\n",
    "durations": HEADER + "007,0 days 00:00:00,HR,88\n007,0 days 00:45:00,Temp,37.2\n007,,sex,F\n"
    "7,-1 days +23:00:00,HR,70\n7,0 days 00:00:00,Urine,1250.5\n7,0 days 02:00:00,HR,101\n",
    "a line break in a cell": CLEAN.replace("HR,88", '"HR\n",88'),
    "tabs": CLEAN.replace(",", "\t"),
    "day first": day_first(CLEAN),
    "month names": CLEAN.replace("2021-03-14", "Mar 14, 2021").replace("2021-04-02", "2 Apr 2021").replace(", ", " "),
    "offsets": CLEAN.replace(":00,", ":00Z,").replace("13:30:00Z", "15:30:00+02:00"),
    "unit in a cell": CLEAN.replace("37.2", "98.96 F"),
    "wide": "stay_id,time,HR,Temp (F),sex,Urine\n007,0,88,,,\n007,0.75,,98.96,,\n007,,,,F,\n7,0,,,,1250.5\n7,2,101,,,",
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_text_as_people_save_it(saved, text):
    assert rows(prepare(saved(text))) == EXPECTED


def test_other_containers(saved, tmp_path):
    frame = pl.read_csv(CLEAN.encode(), schema_overrides={"stay_id": pl.String}, try_parse_dates=True)
    frame.write_parquet(tmp_path / "events.parquet")
    frame.write_excel(tmp_path / "events.xlsx")
    packed = saved(gzip.compress(CLEAN.encode()), "events.csv.gz")
    pandas = pd.read_csv(io.StringIO(CLEAN), dtype={"stay_id": str})
    for data in (
        frame,
        pandas,
        packed,
        tmp_path / "events.parquet",
        tmp_path / "events.xlsx",
        [frame[3:], frame[:3]],
    ):
        assert rows(prepare(data)) == EXPECTED


def test_options_name_columns_minutes_and_encoding(saved):
    path = saved("icu,minute,itemid,valuenum\né,45,HR,88\n".encode("cp1252"))
    columns = ["stay_id=icu", "time=minute", "variable=itemid", "value=valuenum"]
    cohort = prepare(path, columns=columns, time_unit="minutes", encoding="cp1252")
    assert rows(cohort) == [("é", 0.75, "HR", 88)]


REFUSED = {
    r"charttime.*--column time=": CLEAN.replace("time", "charttime"),
    r"itemid.*--column variable=": CLEAN.replace("variable,value", "itemid,valuenum"),
    r"time is '03/04/2021'.*--date-order": HEADER + "1,03/04/2021,HR,80\n",
    r"events.csv, row 6.*cut off": CLEAN[:-8],
    r"row 2: a quote runs on": HEADER + '1,1,note,"a\n1,2,HR,80\n1,3,note,"b\n',
    r"never closed": CLEAN + '7,,sex,"F',
    r"events.csv is not utf-8.*--encoding": CLEAN.replace("sex", "sexé").encode("cp1252"),
    r"row 3: time.*offset": CLEAN.replace("08:45:00", "08:45:00+01:00"),
    r"row 7: stay_id is empty": CLEAN + ",,HR,3\n",
    r"--decimal": HEADER + '1,1,Urine,"1,250"\n',
    r"--time-unit": HEADER + "1,2880,HR,80\n",
    r"rounded": HEADER + "9.00719E+15,1,HR,80\n",
    r"Lactate is given in furlongs, mmol/L": "stay_id,time,variable,value,unit\n"
    "1,1,Lactate,2,mmol/L\n1,2,Lactate,2,furlongs\n",
    r"no rows": HEADER,
    r"is empty": "",
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_cause_and_leave_nothing(saved, tmp_path, message):
    with pytest.raises(InputError, match=message):
        prepare(saved(REFUSED[message]), tmp_path / "cohort")
    assert [path.name for path in tmp_path.iterdir()] == ["events.csv"]


def test_ids_are_returned_as_typed(saved):
    ids = ["007", "7", "9007199254740993", "A7"]
    assert list(prepare(saved(HEADER + "".join(f"{stay},1,HR,80\n" for stay in ids))).stays.id) == ids


def test_every_value_is_read_or_counted(saved):
    cells = [">60", "<0.01", "haemolysed", "inf", "NaN", "", "2", "500"]
    names = ["Lactate", "lactate", "Lactate "] * 3
    lines = [f"1,{hour},{names[hour]},{cell}\n" for hour, cell in enumerate(cells)]
    cohort = prepare(saved(HEADER + "".join(lines) + "1,-1,Lactate,2\n1,1,code,008.45\n1,2,code,428.0\n"))
    assert [row[3] for row in rows(cohort)] == [60, "008.45", 0.01, "428.0", 2]
    assert cohort.audit.rows["events"] == {
        "kept": 5,
        "no value": 2,
        "text in a numeric variable": 1,
        "not finite": 1,
        "outside the plausible range": 1,
        "before admission": 1,
    }


def test_dates_gaps_and_mistyped_years(saved):
    times = ["2021-03-14 02:30", "2021-03-14", "2011-03-14 03:00", "2021-03-14 03:30", "2201-03-14 03:00"]
    cohort = prepare(saved(HEADER + "".join(f"1,{time},HR,80\n" for time in times)))
    assert list(cohort.events.time) == [0, 1, 21.5]
    assert cohort.audit.rows["events"] == {"kept": 3, "before admission": 1, "after the prediction time": 1}


def test_a_folder_with_stays_and_labels(saved, tmp_path):
    saved(HEADER + "a,1,HR,80\nb,1,HR,90\n")
    stays = [f"{stay},p,2150-01-01,2150-01-0{day},1850-01-01,1\n" for stay, day in zip("abc", "515", strict=True)]
    saved("stay_id,patient_id,start,end,dob,died\n" + "".join(stays), "stays.csv")
    saved("stay_id,died\na,yes\nb,1\nc,0.0\nz,1\nTotal,3\n", "labels.csv")
    cohort = prepare(tmp_path, static="age")
    assert [variable.name for variable in cohort.variables] == ["age", "HR"]
    assert rows(cohort)[0] == ("a", -np.inf, "age", 90)
    assert list(cohort.stays.id[cohort.examples.stay]) == ["a", "c"]  # b ended at hour 24; c has no events
    assert (list(cohort.patients), cohort.examples.labels.tolist()) == (["p", "p"], [[1], [0]])
    assert cohort.audit.rows["labels"] == {"a row of totals": 1, "matches no stay": 1, "kept": 3}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("007,1\n7,maybe", "row 3: died is 'maybe'"),
        ("007,1\n7,0\n007,0", "stay 007 two values of died"),
        ("007,3 days\n7,4 days", "row 2: died is '3 days'"),
        ("x,1", "no stay_id matches"),
    ],
)
def test_bad_labels(saved, labels, message):
    with pytest.raises(InputError, match=message):
        prepare(saved(CLEAN), labels=saved("stay_id,died\n" + labels, "labels.csv"))


def test_labels_at_timestamps(saved):
    labels = "stay_id,time,died,weight\n007,2021-03-14 09:30,TRUE,2\n007,2021-03-14 20:00,,\n"
    examples = prepare(saved(CLEAN), labels=saved(labels, "labels.csv"), hours=6).examples
    assert (list(examples.time), list(examples.weight)) == ([1.5, 12, 6], [2, 1, 1])
    np.testing.assert_array_equal(examples.labels[:, 0], [1, np.nan, np.nan])
