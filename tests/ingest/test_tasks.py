import numpy as np
import pytest
from cohort_views import labels_of, recorded, variable_names
from mimic_layout import CREATININE, FAHRENHEIT, HEART_RATE, MEAN_BP, Database, at, simulate

import icucast
from icucast.errors import InputError
from icucast.ingest.tasks import load_tasks

KIDNEY = '[outcomes.kidney]\nvariable = "Creatinine"\nat_least = 2\nwithin = 48\n'
# By stay: its length, and its creatinine by hour.
COURSES = {
    1: (100, {10: 1.0, 60: 2.0, 70: 3.0}),
    2: (100, {10: 1.0, 60: 1.9}),
    3: (100, {48: 2.5, 60: 1.0}),  # at the prediction time: already known
    4: (100, {10: 1.0, 48.01: 2.5}),
    5: (100, {60: 1.0, 96: 2.5}),  # the window's last moment
    6: (100, {60: 1.0, 96.01: 2.5}),
    7: (100, {10: 1.0}),  # never measured in the window
    8: (70, {60: 1.0}),  # leaves inside the window
    9: (70, {60: 2.5}),
    10: (47, {10: 1.0}),  # leaves before the prediction time
}


@pytest.fixture(scope="module")
def kidneys(tmp_path_factory):
    database = Database()
    for stay, (hours, course) in COURSES.items():
        database.stay(stay, hours, age=30 + 5 * stay, sex="FM"[stay % 2]).chart(stay, 1, HEART_RATE, 80)
        for hour, value in course.items():
            database.lab(stay, hour, CREATININE, value)
    return database.write(tmp_path_factory.mktemp("kidneys"))


@pytest.fixture
def prepare(kidneys, tmp_path):
    def prepared(text, **options):
        (tmp_path / "tasks.toml").write_text(text)
        return icucast.prepare(kidneys, tasks=tmp_path / "tasks.toml", **options)

    return prepared


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", [1, 0, None, 1, 1, 0, None, 0, 1]),
        ('unmeasured = "negative"', [1, 0, None, 1, 1, 0, 0, 0, 1]),
        ('unmeasured = "positive"', [1, 0, None, 1, 1, 0, 1, 0, 1]),
        ('ended_early = "unknown"', [1, 0, None, 1, 1, 0, None, None, 1]),
        ('earlier = "ignore"', [1, 0, 0, 1, 1, 0, None, 0, 1]),
        ('earlier = "count"', [1, 0, 1, 1, 1, 0, 0, 0, 1]),
    ],
)
def test_a_threshold_is_judged_at_exact_times(prepare, settings, expected):
    cohort = prepare(KIDNEY + settings)
    assert labels_of(cohort, "kidney") == {str(stay): label for stay, label in enumerate(expected, 1)}
    assert cohort.outcomes[0].recognition == ("count" in settings)


def test_the_onset_is_the_first_crossing_and_the_audit_shows_each_rule(prepare):
    cohort = prepare(KIDNEY)
    onsets = dict(zip(cohort.stays.id[cohort.examples.stay], cohort.examples.onset[:, 0], strict=True))
    assert {stay: hour for stay, hour in onsets.items() if not np.isnan(hour)} == pytest.approx(
        {"1": 60, "4": 48.01, "5": 96, "9": 60}
    )
    assert [stays for _, stays in cohort.audit.flow] == [10, 10, 9]
    fates = {"had happened by hour 48": 1, "no Creatinine to judge by": 1, "kept": 7}
    assert cohort.audit.rows["labels of kidney"] == fates


def test_a_rule_reads_a_variable_that_is_no_input(prepare):
    cohort = prepare('variables = ["HR"]\n' + KIDNEY)
    assert variable_names(cohort) == {"heart_rate"}
    assert labels_of(cohort, "kidney")["1"] == 1


def test_the_option_moves_the_prediction_time_and_the_window(prepare):
    assert labels_of(prepare("hours = 48\n" + KIDNEY, hours=12), "kidney")["5"] == 0


@pytest.mark.parametrize(
    ("condition", "stays"),
    [
        ('variable = "age"\nabove = 50\nat_most = 65', {"5", "6", "7"}),
        ('variable = "sex"\nequals = "m"', {"1", "3", "5", "7", "9"}),
        ('variable = "creatinine"\nbelow = 2', {"1", "2", "4", "7"}),  # later values cannot choose a cohort
    ],
)
def test_requirements_choose_the_stays(prepare, condition, stays):
    cohort = prepare(f"{KIDNEY}[require.chosen]\n{condition}")
    assert set(labels_of(cohort, "kidney")) == stays
    assert ("meets the requirement chosen", len(stays)) in cohort.audit.flow


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (KIDNEY + "treshold = 2", r"\[outcomes.kidney\]: unknown key 'treshold'"),
        ("horus = 2\n" + KIDNEY, "unknown key 'horus'"),
        (KIDNEY + 'earlier = "drop"', "earlier is 'drop'"),
        (KIDNEY.replace("= 2", '= "2"'), "at_least is '2'. Give a number"),
        (KIDNEY + 'finding = "death"', "either variable or finding"),
        (KIDNEY.replace("Creatinine", "creatinin"), "no stay has any creatinin"),
        (
            KIDNEY.replace("= 2", "= 0").replace("Creatinine", "HR"),
            r'kidney\]: no stay keeps a label after ".*by hour 48',
        ),
        (KIDNEY + '[require.old]\nvariable = "age"\nabove = 99', r"\[require.old\]: no stay meets"),
        ('[outcomes.x]\nfinding = "in_hospital_death"\nwithin = 5', "has no time"),
        ('[outcomes.x]\nvariable = "sex"\nabove = 0', "holds text"),
        ('extends = "tasks.toml"', "extends itself"),
        ('extends = "autoselekt"', "The sets are autoselect"),
        ("hours = 24", "has 0 outcomes"),
    ],
)
def test_a_slip_in_a_task_file_is_named(prepare, text, message):
    with pytest.raises(InputError, match=message):
        prepare(text)


def test_a_file_extends_another_key_by_key(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "autoselect"\nhours = 24\n[outcomes.shock]\nat_most = 60')
    mine, paper = load_tasks(tmp_path / "mine.toml"), load_tasks("autoselect")
    assert (mine.hours, mine.variables, len(mine.outcomes)) == (24, paper.variables, 4)
    assert (mine.outcomes[1].condition.tests, mine.outcomes[1].within) == ({"at_most": 60}, 48)


def test_an_outcome_never_recorded_is_refused_and_the_others_can_be_chosen(kidneys):
    with pytest.raises(InputError, match=r"outcomes.shock.*--outcome"):
        icucast.prepare(kidneys, tasks="autoselect")
    cohort = icucast.prepare(kidneys, tasks="autoselect", outcome="kidney_failure")
    assert [outcome.name for outcome in cohort.outcomes] == ["kidney_failure"]


def test_fever_cultures_and_deaths(tmp_path):
    database = Database().stay(1, death=100).stay(2, 60, death=96).stay(3, 60, death=97).stay(4)
    cultures = {1: ("BLOOD CULTURE", "YEAST"), 2: ("URINE", None), 3: ("MRSA SCREEN", "MRSA")}
    for stay, (specimen, organism) in cultures.items():
        columns = {"chartdate": at(17.5), "spec_type_desc": specimen, "org_name": organism}
        database.add("microbiologyevents", subject_id=stay, **columns).chart(stay, 1, MEAN_BP, 80)
    folder = database.chart(1, 5, FAHRENHEIT, 100.4).chart(2, 5, FAHRENHEIT, 100.3).write(tmp_path)

    cohort = icucast.prepare(folder, tasks="infection")
    assert labels_of(cohort, "fever") == {"1": 1, "2": 0, "3": None, "4": None}
    assert labels_of(cohort, "infection") == {"1": 1, "2": 0, "3": 0, "4": 0}
    assert labels_of(cohort, "mortality") == {"1": 1, "2": 1, "3": 1, "4": 0}
    assert [outcome.recognition for outcome in cohort.outcomes] == [True, True, False]
    assert cohort.examples.onset[0, 1] == 41.5  # a date counts from the end of its day
    assert recorded(cohort, 1, "temperature") == []

    cohort = icucast.prepare(folder, tasks="autoselect", outcome="mortality")
    assert labels_of(cohort, "mortality") == {"1": 0, "2": 1, "3": 0, "4": 0}


def test_a_death_that_is_not_recorded_did_not_happen(prepare):
    cohort = prepare('[outcomes.dies]\nfinding = "death"\nequals = 1\nwithin = 48')
    assert set(labels_of(cohort, "dies").values()) == {0}


def test_the_simulated_database_has_both_classes_of_every_outcome(tmp_path):
    folder = simulate(60).write(tmp_path)
    for name in ("autoselect", "infection", "heart-failure"):
        labels = icucast.prepare(folder, tasks=name).examples.labels
        assert (labels == 1).any(axis=0).all() and (labels == 0).any(axis=0).all()


def test_physionet_outcomes_have_the_papers_counts(real_data):
    data = real_data("physionet2012") / "set-a"
    for name, short, unknown in (("physionet", 51, 60), ("physionet-paper", 111, 0)):
        cohort = icucast.prepare(data, tasks=name, variables="physionet29" if unknown else None)
        assert np.nansum(cohort.examples.labels, axis=0).tolist() == [554, short, 874, 1068]
        assert np.isnan(cohort.examples.labels).sum() == unknown
        assert [outcome.recognition for outcome in cohort.outcomes] == [False, False, True, True]
        assert not any("icutype" in name.lower() for name in variable_names(cohort))
        assert not unknown or len(variable_names(cohort)) == 29


def test_physionet_organs_equal_a_count_from_the_files(real_data):
    data = real_data("physionet2012") / "set-a"
    expected = {}
    for path in data.glob("*.txt"):
        rows = [line.split(",") for line in path.read_text().splitlines() if ",Creatinine," in line]
        early = [float(value) >= 2 for time, _, value in rows if time <= "24:00"]
        late = [float(value) >= 2 for time, _, value in rows if time > "24:00"]
        expected[path.stem] = None if any(early) or not late else any(late)
    assert labels_of(icucast.prepare(data, tasks="physionet-organs"), "kidney_dysfunction") == expected
