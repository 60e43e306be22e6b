"""The stays' columns that are no inputs, which validation may use."""

import numpy as np
import polars as pl

import icucast


def test_sites_and_scores_are_kept_with_their_stays_and_names_are_not(tmp_path):
    events = pl.DataFrame({"stay_id": list("edcba"), "time": 1.0, "variable": "hr", "value": 80.0})
    stays = pl.DataFrame(
        {
            "stay_id": list("badc"),
            "site_id": ["01", "02", "01", "02"],
            "unit": ["MICU", "micu", "MICU", "MICU"],
            "score": ["0.5", "NA", "0.25", "0.125"],
            "surname": ["Ek", "Ott", "Roy", "Wu"],
            "mrn": [11, 12, 13, 14],
        }
    )
    icucast.prepare(events, tmp_path / "cohort", stays=stays, hours=1)
    cohort = icucast.prepare(tmp_path / "cohort")

    assert list(cohort.stays.id) == list("abcde")
    assert list(cohort.stays.columns) == ["site_id", "unit", "score"]
    assert set(cohort.stays.columns["unit"]) == {"MICU", ""}
    assert list(cohort.stays.columns["site_id"]) == ["02", "01", "02", "01", ""]
    np.testing.assert_array_equal(cohort.stays.columns["score"], [np.nan, 0.5, 0.125, 0.25, np.nan])
    assert [variable.name for variable in cohort.variables] == ["hr"]
