"""Options, or a model's variables, applied to a cohort that is already prepared."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np

from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.coding import Coder, Kind
from icucast.cohort.cohort import Cohort, Variable
from icucast.cohort.examples import OWN_TIMES, Labels, check_steps, has_own_times, last_times, make_examples
from icucast.cohort.gathering import EXCLUDED, LATE, TABLE, Block, Gatherer, stay_blocks
from icucast.cohort.plan import Plan, some_stays
from icucast.errors import InputError, listing

RAW_ONLY = ("format", "stays", "static", "tasks", "category", "sheet", "max_variables", "min_age", "without")
FOR_LABELS = ("columns", "time_unit", "date_order", "decimal", "encoding")


def rebuild_cohort(cohort: Cohort, plan: Plan) -> Cohort:
    reading, like = plan.reading, plan.like
    if unusable := reading.given(*RAW_ONLY, *(FOR_LABELS if reading.labels is None else ())):
        raise InputError(f"{listing(unusable)} cannot apply to a prepared cohort. Give the raw data instead.")
    step, audit = plan.step(cohort.step), deepcopy(cohort.audit)
    stays, places = some_stays(cohort.stays, plan.in_split(cohort.stays.split, audit))
    rows = replace(cohort.examples, stay=places[cohort.examples.stay])
    own = Labels(rows[rows.stay >= 0], cohort.outcomes)

    hours = plan.hours(cohort.hours)
    if reading.labels is None and hours == cohort.hours and not reading.until_end and len(own.rows):
        labels = plan.outcomes(own)
        examples = labels.rows
        check_steps(examples.time.max(), step)
    else:
        if reading.labels is None:
            own = _moved(own, cohort, hours, reading.hours is not None)
        else:
            audit.rows.pop("labels", None)
        audit.notes = [note for note in audit.notes if note != OWN_TIMES]
        labels, stays = plan.labels(own, stays, cohort.stays.id, audit)
        if reading.labels is not None and not np.isnan(labels.rows.time).all():
            hours = plan.hours(labels.own_hours(step))
        last = (
            np.append(0.0, cohort.events.time)[cohort.events.offsets[1:]]
            * (np.diff(cohort.events.offsets) > 0)
            if hours is None
            else np.zeros(len(places))
        )
        examples = make_examples(
            labels, stays, np.nan_to_num(last[places >= 0], neginf=0), hours, step, reading.until_end, audit
        )
    if examples.time.max() > cohort.horizon:
        raise InputError(
            f"This cohort holds events up to hour {cohort.horizon:g}, before the prediction time of "
            f"{examples.time.max():g}. Give an earlier one, or start from the raw data."
        )

    result = replace(
        cohort, outcomes=labels.outcomes, stays=stays, examples=examples, step=step, hours=hours, audit=audit
    )
    before, until = last_times(cohort.examples, len(places)), last_times(examples, len(stays.id))
    wanted = plan.wanted(
        [variable.name for variable in (*cohort.variables, *(like.variables if like else ()))]
    )
    everything = all(wanted(variable.name) for variable in cohort.variables)
    same_times = np.array_equal(before, until, equal_nan=True)
    if everything and same_times and (like is None or like.variables == cohort.variables):
        return result

    variables = like.variables if like else _in_use(cohort, np.append(until, np.nan)[places], wanted)
    _uncount(cohort, before, audit)
    gatherer = Gatherer(Coder(variables, plan.catalogue), until, cohort.horizon, audit)
    events = gatherer.gather(_blocks(cohort, places, wanted if like else None), len(cohort.events.time))
    if like:
        gatherer.check_for_model(
            events, {place for place, item in enumerate(variables) if not wanted(item.name)}
        )
    return replace(result, variables=variables, events=events)


def _moved(own: Labels, cohort: Cohort, hours: float | None, asked: bool) -> Labels:
    """The stored labels under another default prediction time."""
    labelled = replace(own, rows=own.rows[own.rows.labelled])
    if cohort.hours is None:
        return own if hours is None else own.at(hours)
    if not has_own_times(cohort):
        return replace(labelled, rows=replace(labelled.rows, time=np.full(len(labelled.rows), np.nan)))
    if asked and hours != cohort.hours and len(labelled.rows):
        raise InputError(
            "This cohort's labels hold for their own prediction times, which --hours cannot move. "
            "Give other --labels, or start from the raw data."
        )
    return labelled


def _channels(cohort: Cohort) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Blocks of events with the stay of each and its channel, counting every level of every variable."""
    first = np.cumsum([0] + [len(variable.channels) for variable in cohort.variables])
    textual = np.array([bool(variable.levels) for variable in cohort.variables])
    for rows, stay in stay_blocks(cohort.events):
        variable = cohort.events.variable[rows]
        yield (
            rows,
            stay,
            first[variable] + np.where(textual[variable], cohort.events.value[rows], 0).astype(np.int64),
        )


def _blocks(cohort: Cohort, places: np.ndarray, wanted: Callable[[str], bool] | None) -> Iterator[Block]:
    kinds = [
        Kind(item.name, item.unit, level if wanted is None or wanted(item.name) else "", item.static)
        for item in cohort.variables
        for level in item.levels or (None,)
    ]
    for rows, stay, channel in _channels(cohort):
        yield Block(places[stay], cohort.events.time[rows], kinds, channel, cohort.events.value[rows])


def _in_use(cohort: Cohort, until: np.ndarray, wanted: Callable[[str], bool]) -> tuple[Variable, ...]:
    """The wanted variables and levels that occur by the new prediction times."""
    seen = np.zeros(sum(len(variable.channels) for variable in cohort.variables), bool)
    for rows, stay, channel in _channels(cohort):
        seen[channel[cohort.events.time[rows] <= until[stay]]] = True
    flags, variables = iter(seen), []
    for variable in cohort.variables:
        used = [next(flags) for _ in variable.channels]
        if any(used) and wanted(variable.name):
            variables.append(
                replace(
                    variable, levels=tuple(np.array(variable.levels, object)[used[: len(variable.levels)]])
                )
            )
    if not variables:
        raise InputError("No chosen variable has a value at or before the prediction time. Check --hours, "
                         "--variables and --drop.")  # fmt: skip
    return tuple(variables)


def _uncount(cohort: Cohort, until: np.ndarray, audit: Audit) -> None:
    """Take the stored events out of the audit, since they are about to be counted again."""
    fates = audit.rows.get(TABLE, {})
    for rows, stay in stay_blocks(cohort.events):
        time, limit = cohort.events.time[rows], until[stay]
        for fate, count in ((KEPT, time <= limit), (LATE, time > limit), (EXCLUDED, np.isnan(limit))):
            fates[fate] = fates.get(fate, 0) - int(count.sum())
    audit.rows[TABLE] = {fate: count for fate, count in fates.items() if count > 0}
