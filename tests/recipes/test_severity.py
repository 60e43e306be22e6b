import numpy as np
import pytest
from wards import cohort_of

from icucast.cohort.cohort import Variable
from icucast.cohort.hourly import blocks
from icucast.recipes.features.severity import Severity
from icucast.recipes.features.summaries import summaries


def test_severity_points_equal_the_published_tables():
    latest = {
        "heart_rate": 125,
        "systolic_bp_noninvasive": 85,
        "gcs": 7,
        "bun": 30,
        "pao2": 75,
        "fio2": 0.5,
        "platelets": 45,
        "creatinine": 2.0,
    }
    variables = (
        *(Variable(name, concept=name) for name in latest),
        Variable("urine", concept="urine", summary="sum"),
        Variable("age", static=True, concept="age"),
    )
    events = [(0, 47, place, value) for place, value in enumerate(latest.values())]
    events += [(0, 2, 0, 30), (0, 10, 8, 2000), (0, 30, 8, 250), (0, 40, 8, 350), (0, -np.inf, 9, 72)]
    cohort = cohort_of(variables, events, [(0, 48), (1, 48)])
    [hourly] = blocks(cohort)
    found = Severity.of(cohort)(summaries(hourly, 1.0), hourly, 1.0)
    saps = 15 + 4 + 5 + 4 + 6 + 13  # age, pulse, pressure, 600 mL, urea, coma
    apache = 5 + 2 + 3 + 8  # age, pulse, creatinine, coma
    sofa = 2 + 3 + 3 + 2  # PaO2/FiO2 of 150 without support, platelets, coma, creatinine
    oasis = 6 + 10 + 3 + 10  # age, coma, pulse, urine
    np.testing.assert_array_equal(found[np.argsort(hourly.example)], [[saps, apache, sofa, oasis] * 2, [0] * 8])


@pytest.mark.parametrize(
    ("latest", "points"),  # SAPS II, APACHE II, SOFA
    [
        ({"pao2": 95, "fio2": 0.21}, [0, 0, 0]),
        ({"pao2": 95, "fio2": 0.21, "ventilated": 1}, [6, 0, 0]),
        ({"pao2": 60, "fio2": 0.4}, [0, 3, 2]),
        ({"pao2": 60, "fio2": 0.4, "peep": 5}, [9, 3, 3]),
        ({"pao2": 60, "fio2": 0.8, "paco2": 40, "ventilated": 1}, [11, 3, 4]),  # a gradient of 460 mmHg
        ({"mean_bp": 65}, [0, 2, 1]),
        ({"mean_bp": 65, "dobutamine": 3}, [0, 2, 2]),
        ({"mean_bp": 80, "norepinephrine": 0.10002}, [0, 0, 3]),
        ({"mean_bp": 65, "norepinephrine": 0.2, "dopamine": 4}, [0, 2, 4]),
        ({"mean_bp": 80, "norepinephrine": 0}, [0, 0, 0]),
        ({"creatinine": 1.3, "urine": 400}, [11, 0, 3]),
    ],
)
def test_points_that_depend_on_treatment(latest, points):
    latest = latest | {"heart_rate": 80, "sodium": 140}
    variables = tuple(Variable(name, concept=name) for name in latest)
    cohort = cohort_of(variables, [(0, 47, place, value) for place, value in enumerate(latest.values())], [(0, 48)])
    [hourly] = blocks(cohort)
    assert Severity.of(cohort)(summaries(hourly, 1.0), hourly, 1.0)[0, :3].tolist() == points
