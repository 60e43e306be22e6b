"""Units and cells as exports spell them."""

import pytest

from icucast.catalogue.cells import read_number, read_pressures
from icucast.catalogue.concepts import load_catalogue
from icucast.catalogue.units import convert

# By a unit, the spellings in the demo databases and in UCUM that mean the same.
EQUAL = {
    "10^9/L": "x1000/uL|1000/uL|K/uL|K/CMM|K/mcL|k/mm cu|k/MM3|TH/cmm|th/cumm|THOU/UL|THS/uL|10(3)/mcL|10(3)mcL|"
    "10*3/uL|10*9/l|10^3/µL\t|10E3/mcL|X 10 3|x10 (3)|x10 3/uL|x10(3)/mcL|thousand per microliter|10³/µL|/nL|"
    "x10^3 cells/uL|billion per liter|10*3/mm3|Gpt/l|Tsd/µl",
    "10^12/L": "M/uL|m/uL|M/CMM|m/mm cu|M/mm3|mi/cumm|MIL/CMM|mil/mcL|MILL/UL|10(6)/mcL|10*6/uL|10*12/l|10E6/mcL|"
    "X 10 6|x10 (6)|x10 6/uL|million per microliter",
    "/uL": "#/uL|/cu mm|/cumm|/mic l|/UL|{cells}/uL|cells per cubic millimeter|10*6/L",
    "/hpf": "#/hpf|/(hpf)|/HPF|/[HPF]|per high power field|{#}/[HPF]",
    "/lpf": "#/lpf|/[LPF]",
    "/min": "/MIN|b/min|BPM|RPM|insp/min|{beats}/min|{breaths}/min|1/min|per minute|beats per minute",
    "%": "% Sat.|% THB|% total Hgb|%cv|percent|per cent|%{vol}",
    "fraction": "decFrc|Ratio|L/L|{ratio}",
    "C": "&#176;C|?C|C.|Celsius|Deg C|Deg. C|DegC|degree C|°C|ºC|Â°C|Cel|degree Celsius|℃",
    "F": "?F|Deg. F|°F|[degF]|degree Fahrenheit",
    "mmHg": "mm Hg|MM HG|mm(hg)|mm/hg|mmHg.|torr|mm[Hg]|millimeter mercury column",
    "cmH2O": "cm H2O|cm/H2O|cmH20|cmH?O|cm[H2O]|cmH₂O",
    "g/dL": "G/DL|gm/dl|gram per deciliter|grams per decilitre|g%|g/100mL",
    "mg/dL": "MG/DL|milligram per deciliter|mg%|mg.dL-1",
    "ng/mL": "ug/L|mcg/L|nanogram per milliliter|µg/l|ng{FEU}/mL",
    "mmol/L": "MMOL/L|MM/L|mM|millimole per liter|mmol.L-1|mmol_per_L",
    "umol/L": "mcmol/L|UMOL/L|µmol/L|?mol/L|micromole per liter",
    "mEq/L": "MEQ/L|meq/L|milliequivalent per liter|mval/l",
    "U/L": "IU/L|UI/L|u/l|unit/L|Units/L|[IU]/L|[iU]/L|international unit per liter",
    "mIU/L": "uIU/mL|mcIU/mL|mcU/ml|mcUnits/mL|MICRO IU/ML|uU/ML|m[IU]/L|u[IU]/mL",
    "mOsm/kg": "MOSM/K|MOSM/KG|mOsm/kg H2O|mosm/kg",
    "mL": "cc|mls|MLS|ml/B|mL/beat|milliliter",
    "mL/dL": "mls/dL|vol %",
    "mL/h": "ml/hr|mL/hour",
    "L/min": "LPM|L/m|liter per minute",
    "L/min/m2": "L/(min.m2)|L/min/m²|L/min/m^2",
    "mL/min/1.73m2": "mL/min/{1.73_m2}|ml/min/1.73 m2",
    "ug/kg/min": "mcg/kg/min|mcgkgmin|mcg/min/kg|ug/(kg.min)",
    "ug/h": "mcg/hour|mcghr",
    "U/h": "Uhr|units/hour",
    "mg/day": "mg/24hr|MG/24HR|mg/(24.h)|mg/d",
    "mm/h": "MM/hr.|mm/Hr",
    "fL": "FL|U3|femtoliter",
    "pg": "PG|uug|picogram",
    "s": "SEC|second(s)|Secs",
    "years": "a|yr",
    "lb": "lbs|[lb_av]",
    "in": "Inch|[in_i]",
    "points": "{score}|pts",
    "pH": "[pH]|units",
}


@pytest.mark.parametrize("unit", EQUAL)
def test_spellings_of_one_unit_are_equal(unit):
    assert [spelled for spelled in EQUAL[unit].split("|") if convert(spelled, unit) != (1, 0)] == []


def test_no_two_of_those_units_are_taken_for_one():
    assert [(one, other) for one in EQUAL for other in EQUAL if one < other and convert(one, other) == (1, 0)] == []


def test_every_entry_with_usual_values_has_a_unit_and_a_range_that_holds_them():
    for entry in load_catalogue().entries:
        if entry.median:
            assert entry.low <= entry.usual[0] <= entry.median[0] < entry.median[1] <= entry.usual[1], entry.name


@pytest.mark.parametrize(
    "cell", ["9 H", "9H", "9 (H)", "9(L)", "9*", "*9", "9 HH", "H 9", "9 ↑", "9.0 high", "9,0 LL", "9T", "~9", "9 H!"]
)
def test_a_flag_is_no_unit(cell):
    assert read_number(cell)[:2] == (9, None)


@pytest.mark.parametrize(
    ("cell", "unit"),
    [("9mL", "mL"), ("9 mmol/L H", "mmol/L"), ("9%", "%"), ("9 10*3/uL", "10*3/uL"), ("9 cm H2O", "cm H2O")],
)
def test_a_unit_may_follow_a_number(cell, unit):
    assert read_number(cell)[:2] == (9, unit)


@pytest.mark.parametrize("cell", ["3-5", "120/80", "1:40", "2031-05-17", "1.2.3", "4B", "1,250", "1 250", "infusing"])
def test_what_only_starts_like_a_number_is_none(cell):
    assert read_number(cell) is None


def test_pressures():
    assert read_pressures("120 / 80 (93) mmHg") == ("120 mmHg", "80 mmHg", "93 mmHg")
    assert read_pressures("03/04/2021") == ()
