"""Units as hospitals and UCUM spell them, and the conversions that hold whatever is measured."""

import html
import re
import unicodedata
from functools import lru_cache

Conversion = tuple[float, float]  # value * scale + offset
SAME: Conversion = (1.0, 0.0)

# Whole spellings that do not follow from their parts.
_SPELLINGS = {
    "bpm": "/min", "rpm": "/min", "b/min": "/min", "ml/b": "ml", "ml/breath": "ml", "ml/beat": "ml",
    "l/l": "fraction", "mg%": "mg/dl", "g%": "g/dl", "gm%": "g/dl", "vol%": "ml/dl", "lpm": "l/min", "l/m": "l/min",
    "mm/hg": "mmhg", "cm/h2o": "cmh2o", "mm/l": "mmol/l", "mosm/k": "mosm/kg", "mosm/kgh2o": "mosm/kg",
    "uug": "pg", "u3": "fl", "um3": "fl", "ph": "units", "x103": "x103/ul", "x106": "x106/ul", "103mcl": "103/ul",
    "mcghr": "mcg/h", "mcgmin": "mcg/min", "mcgkgmin": "mcg/kg/min", "mghr": "mg/h", "mgmin": "mg/min",
    "mgkghr": "mg/kg/h", "uhr": "u/h", "umin": "u/min", "ml/cmh": "ml/cmh2o",
}  # fmt: skip
_PREFIXES = {
    "": 1, "k kilo": 1e3, "d deci": 0.1, "c centi": 0.01, "m milli": 1e-3, "u mc mic micro": 1e-6, "n nano": 1e-9,
    "p pico": 1e-12, "f femto": 1e-15,
}  # fmt: skip
# By what is measured, the size of each unit under all its spellings. These take the prefixes.
_METRIC: dict[str, dict[str, float]] = {
    "mass": {"g gs gm gms gram grams gramme grammes": 1},
    "amount": {"mol mole moles": 1},
    "charge": {"eq val equivalent equivalents": 1},
    "osmoles": {"osm osmol osmole osmoles": 1},
    "activity": {"u iu ui ie unit units internationalunit internationalunits": 1, "kat katal": 6e7},
    "volume": {"l ls liter liters litre litres": 1},
    "length": {"m meter meters metre metres": 1},
    "time": {"s sec secs second seconds": 1},
    "pressure": {"pa pascal pascals": 0.007500617, "bar": 750.0617},
}
_OTHERS: dict[str, dict[str, float]] = {
    "mass": {"lb lbs lbav pound pounds": 453.59237, "oz ozav ounce ounces": 28.349523125},
    "volume": {"cc cm3": 1e-3, "mm3 cumm mmcu cmm cubicmillimeter cubicmillimetre": 1e-6},
    "length": {"in ini inus inch inches": 0.0254, "ft fti feet": 0.3048},
    "area": {"m2 sqm squaremeter squaremetre": 1},
    "time": {
        "min mins minute minutes": 60, "h hr hrs hour hours": 3600, "d day days": 86400, "wk week weeks": 604800,
        "mo month months": 2629800, "a y yr yrs year years": 31557600,
    },
    "pressure": {
        "mmhg torr millimetermercurycolumn millimeterofmercury millimetersofmercury millimetresofmercury": 1,
        "cmh2o cmh20 cmho centimeterwatercolumn centimetersofwater": 0.735559, "hpa": 0.7500617, "psi": 51.71493,
    },
    "share": {"fraction frac decfrc ratio": 1, "% percent percentage pct %sat %cv %thb %totalhgb": 0.01},
    "score": {"point points pts score": 1},
    "field": {"hpf highpowerfield": 1},
    "count": {
        "1 # number cell cells count counts beat beats breath breaths br insp resp": 1,
        "k th ths thou thous thousand thousands tsd": 1e3, "lakh lakhs": 1e5, "mi mil mill mio million millions": 1e6,
        "billion gpt": 1e9, "tpt": 1e12,
    },
}  # fmt: skip
_PARTS = {
    prefix + spelling: (kind, factor * size)
    for table, prefixes in ((_METRIC, _PREFIXES), (_OTHERS, {"": 1}))
    for spelled_prefixes, factor in prefixes.items()
    for prefix in spelled_prefixes.split(" ")
    for kind, sizes in table.items()
    for spellings, size in sizes.items()
    for spelling in spellings.split()
}
_TO_CELSIUS: dict[str, Conversion] = {
    **dict.fromkeys(("c", "cel", "celsius", "centigrade"), (1.0, 0.0)),
    **dict.fromkeys(("f", "fahrenheit"), (5 / 9, -160 / 9)),
    **dict.fromkeys(("k", "kelvin"), (1.0, -273.15)),
}
_POWER_OF_TEN = re.compile(r"[x*]?(?:10[\^*e]{0,2}|1?e)\+?([1-9]|1[0-5])(?:cells)?")
_MULTIPLE = re.compile(r"[x*]?(\d{1,9}(?:\.\d+)?)(\D.*)?")


@lru_cache(maxsize=1 << 14)
def convert(unit: str, target: str) -> Conversion | None:
    """How to turn values in `unit` into `target`, or None where that depends on what was measured."""
    unit = _plain(unit)
    target = _plain(target)
    if unit == target:
        return SAME
    if unit in _TO_CELSIUS and target in _TO_CELSIUS:
        return chain(_TO_CELSIUS[unit], inverse(_TO_CELSIUS[target]))
    if "/" in unit + target:  # a concentration is no length, so this is the millimolar mM
        unit, target = ({"mm": "mmol/l", "um": "umol/l"}.get(text, text) for text in (unit, target))
    given_kinds, given_size = _measure(unit)
    target_kinds, target_size = _measure(target)
    if given_kinds != target_kinds:
        return None
    return float(f"{given_size / target_size:.12g}"), 0.0  # rounded, so that K/uL is exactly 10^9/L


def is_unit(text: str) -> bool:
    """Whether every part of the text is a known unit."""
    plain = _plain(text)
    known = _METRIC.keys() | _OTHERS.keys()
    return plain in _TO_CELSIUS or (bool(plain) and known.issuperset(_measure(plain)[0]))


def chain(first: Conversion, second: Conversion) -> Conversion:
    return first[0] * second[0], first[1] * second[0] + second[1]


def inverse(conversion: Conversion) -> Conversion:
    return 1 / conversion[0], -conversion[1] / conversion[0]


@lru_cache(maxsize=1 << 12)
def _plain(unit: str) -> str:
    text = unicodedata.normalize("NFKC", html.unescape(unit).replace("º", "°")).casefold().strip()
    text = text.translate(str.maketrans("μ\u00d7\u2212", "ux-"))
    text = re.sub(r"[?\ufffd]+(?=(mol|g|l|kat|iu)\b)", "u", text)  # a micro sign that an export has lost
    if not re.fullmatch(r"\{[^}]*\}", text):  # UCUM's remarks in braces mean nothing, but for a size such as 1.73 m2
        text = re.sub(r"\{(?!\d)[^}]*\}", "", text)
    text = re.sub(r"(?:^|[\s_])per[\s_](?!cent\b)", "/", text)
    text = re.sub(r"[\s.·*]([a-z]+)\^?-1\b", r"/\1", text)  # mmol.L-1
    text = re.sub(r"/\(([a-z]+)[.·*](\w+)\)", r"/\1/\2", text)  # L/(min.m2)
    text = re.sub(r"(?<=m)\^(?=[23])|(?<=\d),(?=000)", "", text)
    # A degree sign often arrives as "?" or a replacement character.
    text = re.sub(r"deg(rees?)?|[\s_°?\ufffdâ\[\]{}()]|\.(?!\d)", "", text)
    return _SPELLINGS.get(text, text)


def _measure(unit: str) -> tuple[tuple[str, ...], float]:
    """What a unit such as mg/dL measures, with what it is divided by in a fixed order, and its size."""
    above, *below = unit.split("/")
    parts = [_part(part) for part in below]
    kind, size = _part(above)
    if above == "m" and [kind for kind, _ in parts] == ["volume"]:  # M/uL is millions
        kind, size = "count", 1e6
    for _, divisor in parts:
        size /= divisor
    return (kind, *sorted(kind for kind, _ in parts)), size


def _part(part: str) -> tuple[str, float]:
    """What one part of a unit measures, and its size. An unknown part measures only itself."""
    if (part or "1") in _PARTS:
        return _PARTS[part or "1"]
    if power := _POWER_OF_TEN.fullmatch(part):
        return "count", 10.0 ** int(power[1])
    multiple = _MULTIPLE.fullmatch(part)  # as in x1000/uL and mg/24hr
    if multiple and float(multiple[1]) and (multiple[2] or "1") in _PARTS:
        kind, size = _PARTS[multiple[2] or "1"]
        return kind, size * float(multiple[1])
    return f"'{part}'", 1.0
