"""Units as hospitals spell them, and the conversions that hold whatever is measured."""

import re
from functools import cache

Conversion = tuple[float, float]  # value * scale + offset
SAME: Conversion = (1.0, 0.0)

# Whole spellings that do not follow from their parts.
_SPELLINGS = {
    "bpm": "/min", "rpm": "/min", "m/ul": "10^6/ul", "ml/b": "ml", "ml/breath": "ml", "l/l": "fraction",
    "mg%": "mg/dl", "g%": "g/dl", "lpm": "l/min",
}  # fmt: skip
# By what is measured, the size of each unit under all its spellings.
_SIZES: dict[str, dict[str, float]] = {
    "mass": {
        "kg kgs kilogram kilograms": 1e3, "g gm gram grams": 1, "mg": 1e-3, "ug mcg": 1e-6, "ng": 1e-9,
        "pg": 1e-12, "lb lbs pound pounds": 453.59237, "oz": 28.349523125,
    },
    "amount": {"mol": 1, "mmol": 1e-3, "umol mcmol micromol": 1e-6, "nmol": 1e-9, "pmol": 1e-12},
    "charge": {"meq mval": 1},
    "activity": {"u iu unit units": 1, "mu miu": 1e-3, "ukat": 60},
    "volume": {
        "l liter liters litre litres": 1, "dl 100ml": 0.1, "ml mls cc": 1e-3, "ul mcl mm3 cumm": 1e-6,
        "nl": 1e-9, "pl": 1e-12, "fl": 1e-15,
    },
    "length": {"m": 1, "cm": 0.01, "mm": 1e-3, "in inch inches": 0.0254, "ft": 0.3048},
    "area": {"m2": 1},
    "time": {
        "ms": 1e-3, "s sec secs second seconds": 1, "min mins minute minutes": 60,
        "h hr hrs hour hours": 3600, "d day days": 86400, "mo month months": 2629800,
        "y yr yrs year years": 31557600,
    },
    "pressure": {"mmhg torr": 1, "kpa": 7.500617, "cmh2o cmh20": 0.735559, "mbar hpa": 0.7500617},
    "share": {"fraction frac ratio": 1, "% percent pct": 0.01},
    "count": {"1 # cells count beats breaths br insp": 1, "k thou": 1e3, "mil million": 1e6},
}  # fmt: skip
_PARTS = {
    spelling: (kind, size)
    for kind, sizes in _SIZES.items()
    for spellings, size in sizes.items()
    for spelling in spellings.split()
}
_TO_CELSIUS: dict[str, Conversion] = {
    **dict.fromkeys(("c", "cel", "celsius", "centigrade"), (1.0, 0.0)),
    **dict.fromkeys(("f", "fahrenheit"), (5 / 9, -160 / 9)),
    **dict.fromkeys(("k", "kelvin"), (1.0, -273.15)),
}


@cache
def convert(unit: str, target: str) -> Conversion | None:
    """How to turn values in `unit` into `target`, or None where that depends on what was measured."""
    unit, target = _plain(unit), _plain(target)
    if unit == target:
        return SAME
    if unit in _TO_CELSIUS and target in _TO_CELSIUS:
        return chain(_TO_CELSIUS[unit], inverse(_TO_CELSIUS[target]))
    given, wanted = _measure(unit), _measure(target)
    if given and wanted and given[0] == wanted[0]:
        return float(f"{given[1] / wanted[1]:.12g}"), 0.0  # rounded, so that K/uL is exactly 10^9/L
    return None


def chain(first: Conversion, second: Conversion) -> Conversion:
    return first[0] * second[0], first[1] * second[0] + second[1]


def inverse(conversion: Conversion) -> Conversion:
    return 1 / conversion[0], -conversion[1] / conversion[0]


def _plain(unit: str) -> str:
    text = unit.casefold().translate(str.maketrans("μ²³⁶⁹", "u2369"))
    text = re.sub(r"[\s_]per[\s_]|^per\s", "/", text.replace("℃", "c").replace("℉", "f"))
    # A degree sign often arrives as "?" or a replacement character.
    text = re.sub(r"deg(rees?)?|[\s._°º?\ufffd\[\]{}()]", "", text)
    return _SPELLINGS.get(text, text)


def _measure(unit: str) -> tuple[tuple[str, ...], float] | None:
    """What a unit such as mg/dL measures, part by part, and its size."""
    kinds, size = [], 1.0
    for position, part in enumerate(unit.split("/")):
        if power := re.fullmatch(r"[x×*]?10[\^*e]{0,2}(\d\d?)", part):  # noqa: RUF001
            kind, factor = "count", 10.0 ** int(power[1])
        elif (part or "1") in _PARTS:
            kind, factor = _PARTS[part or "1"]
        else:
            return None
        kinds.append(kind)
        size = size / factor if position else factor
    return tuple(kinds), size
