"""A hospital's own export, small enough to work out by hand, and the layout that describes it."""

import polars as pl

TABLES = {
    "encounters": pl.DataFrame(
        {
            "Encounter No": ["007", "7", "8", "9"],
            "MRN": ["a", "a", "b", "c"],
            "ICU In": ["2021-03-01 08:00:00", "2021-04-01 08:00:00", "2021-03-01 20:00:00", "2021-03-02 00:30:00"],
            "ICU Out": ["2021-03-03 08:00:00", "2021-04-01 10:00:00", None, "2021-03-05 00:30:00"],
            "Age": [70, 70, 41, 55],
            "Ward": ["north", "north", "south", "south"],
            "Status": ["Alive", "Expired", "Expired", "Alive"],
        }
    ),
    "items": pl.DataFrame(
        {
            "item": [1, 2, 3, 4],
            "label": ["Hart rate", "Temp", "Pain", "Noradrenalin"],
            "uom": ["bpm", "F", None, "mcg/min"],
        }
    ),
    "obs": pl.DataFrame(
        [
            ("007", "2021-03-01 08:30:00", 1, "80", "ok"),
            ("007", "2021-03-01 09:00:00", 1, "999", "void"),
            ("007", "2021-03-01 07:00:00", 1, "81", "ok"),
            ("007", "2021-03-01 10:00:00", 2, "98.6", "ok"),
            ("007", "2021-03-01 10:00:00", 4, "5", "ok"),
            ("007", "2021-03-01 13:00:00", 4, "8", "ok"),
            ("007", None, 1, "82", "ok"),
            ("8", "2021-03-01 21:00:00", 1, ">150", "ok"),
            ("8", "2021-03-01 21:15:00", 3, "4.5", "ok"),
            ("8", "2021-03-01 22:00:00", 1, None, "ok"),
            ("9", "2021-03-02 01:30:00", 1, "60", "ok"),
            ("9", "2021-03-02 01:30:00", 77, "1", "ok"),
            ("10", "2021-03-02 01:30:00", 1, "61", "ok"),
        ],
        schema=["Encounter No", "Taken At", "item", "Result", "State"],
        orient="row",
    ),
    "scales": pl.DataFrame(
        {
            "Encounter No": ["007", "007", "9"],
            "Time": ["2021-03-01 11:00:00", "2021-03-01 15:00:00", "2021-03-02 03:30:00"],
            "Weight": [80.0, 100.0, 61.5],
        }
    ),
}
LAYOUT = """
[stays]
table = "encounters"
id = "Encounter No"
patient = "mrn"
start = "ICU In"
end = "ICU Out"
static = { Age = "age" }
keep = { Ward = "unit" }

[labels]
table = "encounters"
stay = "Encounter No"
columns = { Status = { name = "died", values = { Expired = 1, Alive = 0 } } }

[[events]]
table = "obs"
join = [{ table = "items", on = "item" }]
unless = { State = "void" }
stay = "Encounter No"
time = "Taken At"
name = "label"
value = "Result"
unit = "uom"
names = { "Hart rate" = "heart_rate", Noradrenalin = "norepinephrine" }

[[events]]
table = "scales"
stay = "Encounter No"
time = "Time"
columns = { Weight = { name = "weight", unit = "kg" } }
"""


def write_export(folder, layout=LAYOUT, **replaced):
    """The folder of CSV files, and the layout's file beside it. A table given as None is left out."""
    (folder / "export").mkdir(exist_ok=True)
    for name, rows in (TABLES | replaced).items():
        if rows is not None:
            rows.write_csv(folder / "export" / f"{name}.csv")
    (folder / "layout.toml").write_text(layout)
    return folder / "export", folder / "layout.toml"


def contents(cohort):
    """All that a model or a validation could see of a cohort, for comparing two."""
    stays, events, examples = cohort.stays, cohort.events, cohort.examples
    arrays = [stays.id, stays.patient, stays.start, stays.end, *stays.columns.values()]
    arrays += [
        events.offsets,
        events.time,
        events.variable,
        events.value,
        examples.stay,
        examples.time,
        examples.labels,
    ]
    return cohort.variables, cohort.outcomes, [repr(array.tolist()) for array in arrays]
