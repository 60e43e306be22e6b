import csv
import gzip
from collections import Counter

import pytest

from icucast.catalogue.concepts import load_catalogue, plain_name
from icucast.errors import InputError
from icucast.ingest.tasks import load_tasks, task_set_names

CATALOGUE = load_catalogue()


@pytest.mark.parametrize(
    ("concept", "value", "unit", "target", "expected"),
    [
        *(("temperature", 98.6, unit, "C", 37) for unit in ("?F", "Deg. F", "°F", "degF", "[degF]", "℉")),
        (None, 310.15, "K", "degrees Fahrenheit", 98.6),
        (None, 1, "kPa", "mm Hg", 7.5006),
        (None, 220.46, "lbs", "kg", 100),
        (None, 70, "inches", "cm", 177.8),
        (None, 80, "bpm", "beats per minute", 80),
        (None, 1, "mcg/kg/min", "mg/kg/h", 0.06),
        ("creatinine", 88.4, "µmol/L", "mg/dl", 1),
        ("creatinine", 1, "mg/dL", "mmol/l", 0.0884),
        ("glucose", 5.55, "mmol/L", "mg/dL", 100),
        ("bilirubin", 34.2, "umol/l", "mg/dL", 2),
        ("hemoglobin", 120, "g/L", "g/dL", 12),
        ("sodium", 140, "MEQ/L", "mmol/L", 140),
        ("calcium", 5, "mEq/L", "mmol/L", 2.5),
        ("fio2", 40, "%", "fraction", 0.4),
        *(("wbc", 9, unit, "10^9/L", 9) for unit in ("K/uL", "x10E3/µL", "10*9/L", "10⁹/l", "G/L", "/nL")),
        ("wbc", 9000, "cells/mm3", "10^9/L", 9),
    ],
)
def test_units_convert(concept, value, unit, target, expected):
    scale, offset = CATALOGUE.conversion(concept, unit, target)
    assert value * scale + offset == pytest.approx(expected, rel=2e-4)


@pytest.mark.parametrize(
    ("concept", "unit", "target"),
    [
        (None, "mmol/L", "mg/dL"),
        (None, "mEq/L", "mmol/L"),
        ("weight", "cm", "kg"),
        ("lactate", "?", "mmol/L"),
    ],
)
def test_units_that_do_not_convert_are_not_guessed(concept, unit, target):
    assert CATALOGUE.conversion(concept, unit, target) is None


def test_names_ignore_case_spaces_and_punctuation():
    assert {CATALOGUE.find(name).name for name in ("HR", "hr ", "Heart Rate", "heart-rate")} == {"heart_rate"}
    assert CATALOGUE.find("neutrophils") is None  # a count or a share?


def test_no_name_or_item_has_two_meanings():
    names = Counter(n for entry in CATALOGUE.entries for n in {*map(plain_name, (entry.name, *entry.aliases))})
    items = Counter(item for entry in CATALOGUE.entries for item in entry.items)
    codes = Counter(code for entry in CATALOGUE.entries for code in entry.loinc)
    assert [key for key, count in (names + items + codes).items() if count > 1] == []


def test_loinc_codes_have_their_check_digit_and_are_found_only_with_their_dash():
    for code in CATALOGUE.loinc:
        digits = [int(digit) for digit in reversed(code.replace("-", ""))]
        assert sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2]) in range(0, 100, 10), code
    assert {CATALOGUE.find(name).name for name in ("2160-0", "LOINC/2160-0", "loinc:2160-0")} == {"creatinine"}
    assert CATALOGUE.find("21600") is None


def test_lists_and_task_sets_name_only_catalogued_variables():
    assert {name: len(set(members)) for name, members in CATALOGUE.lists.items()} == {
        "autoselect91": 91,
        "physionet29": 29,
    }
    sets = [load_tasks(name) for name in task_set_names()]
    named = [*CATALOGUE.lists, *(name for tasks in sets for name in (*tasks.needs, *(tasks.variables or ())))]
    assert [name for name in CATALOGUE.expand(named) if CATALOGUE.find(name) is None] == []


def test_alarm_limits_and_other_faults_of_the_papers_are_left_out():
    assert not {219, 3142, 223873, 218, 44349, 226477, 226981, 226982, 619, 224688} & set(CATALOGUE.items)


def test_slips_in_published_concepts_are_not_copied():
    visual_fields, pigtail_drain, feed_residue, skin_in_words = 6072, 40086, 227510, 224027
    assert not {visual_fields, pigtail_drain, feed_residue, skin_in_words} & set(CATALOGUE.items)
    assert CATALOGUE.items[30125].name == "milrinone"


def test_a_users_file_adds_variables_and_replaces_single_keys(tmp_path):
    extra = tmp_path / "mine.toml"
    extra.write_text('[variables.lactate]\naliases = ["Laktat"]\n[variables.pulse]\nunit = "/min"\nitems = [211]\n')
    catalogue = load_catalogue(extra)
    assert catalogue.find("laktat").items == CATALOGUE.find("lactate").items
    assert catalogue.items[211].name == catalogue.find("pulse").name == "pulse"
    assert CATALOGUE.find("laktat") is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[variables.x]\nunits = "mg"', r"\[variables.x\]: unknown key 'units'"),
        ("[variable.x]", "unknown key 'variable'"),
        ("[variables.x]\nrange = [5, 1]", "lowest, highest"),
        ("[variables.x]\nrange = [5]", "lowest, highest"),
        ('[variables.x]\nsummary = "max"', '"mean" or "sum"'),
        ('[variables.x]\nunit = "mg"\nitems_in = { mL = [1] }', "mL cannot be converted into mg"),
        ('[variables.creatinine]\nunit = "umol/L"', "unit stays mg/dL"),
        ("[variables.x", "not TOML"),
    ],
)
def test_a_slip_in_a_users_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_catalogue(tmp_path / "mine.toml")


def test_every_item_is_in_mimics_dictionaries(real_data):
    paths = [
        *real_data("mimic3-demo").glob("D_*ITEMS.csv"),
        *real_data("mimic4-demo").glob("*/d_*items.csv.gz"),
    ]
    known = set()
    for path in paths:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            known |= {int(row["itemid"]) for row in csv.DictReader(file)}
    assert set(CATALOGUE.items) - known == set()


def test_names_as_laboratories_and_monitors_write_them():
    meanings = {
        "Sodium, Serum": "sodium",
        "Plasma creatinine": "creatinine",
        "Glucose (whole blood)": "glucose",
        "Lactic acid level": "lactate",
        "Systolic ABP": "systolic_bp",
        "Temperature (tympanic)": "temperature",
        "Alanine Aminotransferase (ALT)": "alt",
        "Protein, urine": "urine_protein",
        "Ca++": "calcium_ionised",
        "Ca2+": "calcium_ionised",
        "Ca": "calcium",
        "Mg++": "magnesium",
    }
    assert {name: CATALOGUE.find(name).name for name in meanings} == meanings
    others = [
        "Creatinine, urine",
        "Plasma hemoglobin",
        "Heparin level",
        "Magnesium (mg)",
        "Sodium (K)",
        "Plasma",
        "CO2/total",
    ]
    assert [name for name in others if CATALOGUE.find(name)] == []
