"""Options, or a model's variables, applied to a cohort that is already prepared."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from icucast.catalogue.cells import key, read_number
from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.cohort import Cohort, Variable
from icucast.cohort.labels import Labels
from icucast.errors import InputError, listing
from icucast.ingest.coding import Coder, RowForm
from icucast.ingest.examples import NOT_ENDED, check_steps, last_times, make_examples
from icucast.ingest.gathering import EXCLUDED, LATE, TABLE, Block, Gatherer, last_event_times, stay_blocks
from icucast.ingest.spec import CohortSpec, renumber, select_stays
from icucast.sources.options import ReadOptions

RAW_ONLY = ("format", "layout", "stays", "static", "tasks", "category", "sheet", "max_variables", "min_age", "without")
FOR_LABELS = ("columns", "time_unit", "date_order", "decimal", "encoding")


def check_options(options: ReadOptions) -> None:
    """Refuse the options that apply only to raw data."""
    if unusable := options.given(*RAW_ONLY, *(FOR_LABELS if options.labels is None else ())):
        raise InputError(f"{listing(unusable)} cannot apply to a prepared cohort. Give the raw data instead.")


def rebuild_cohort(cohort: Cohort, spec: CohortSpec, labels: Labels | None) -> Cohort:
    """The cohort that `spec` asks for, with `labels` in place of its own if given. Its audit is added to."""
    like = spec.like
    audit = cohort.audit
    stays, places = select_stays(cohort.stays, spec.in_split(cohort.stays.split, audit))
    result = _with_examples(replace(cohort, stays=stays, step=spec.step(cohort.step)), cohort, places, spec, labels)
    if (latest := result.examples.time.max()) > cohort.horizon:
        raise InputError(
            f"This cohort holds events up to hour {cohort.horizon:g}, before the prediction time of {latest:g}. "
            "Give an earlier one, or start from the raw data."
        )
    if latest > (prepared := cohort.examples.time.max()):
        audit.notes.append(f"This cohort has only the variables and categories that occurred by hour {prepared:g}.")

    before = last_times(cohort.examples, len(places))
    until = last_times(result.examples, len(stays.id))
    wanted = spec.wanted([variable.name for variable in (*cohort.variables, *(like.variables if like else ()))])
    everything = all(wanted(variable.name) for variable in cohort.variables)
    same_times = np.array_equal(before, until, equal_nan=True)
    if everything and same_times and (like is None or like.variables == cohort.variables):
        return result

    variables = like.variables if like else _in_use(cohort, np.append(until, np.nan)[places], wanted)
    _uncount(cohort, before, audit)
    gatherer = Gatherer(Coder(variables, spec.catalogue), until, cohort.horizon, audit)
    source = _as_categories(cohort, variables)
    events = gatherer.gather(_blocks(source, places, wanted if like else None), len(cohort.events.time))
    if like:
        gatherer.check_for_model(events, wanted)
    return replace(result, variables=variables, events=events)


def _with_examples(
    result: Cohort, cohort: Cohort, places: np.ndarray, spec: CohortSpec, given: Labels | None
) -> Cohort:
    """`result`, which holds the stays chosen from `cohort`, with the examples and outcomes that `spec` asks for."""
    options = spec.options
    audit = result.audit
    hours = spec.hours(cohort.hours)
    labels = renumber(given or Labels(cohort.examples, cohort.outcomes), places)
    if given is None:
        if hours == cohort.hours and not options.until_end and len(labels.rows):
            labels = spec.outcomes(labels)
            check_steps(labels.rows.time.max(), result.step)
            return replace(result, outcomes=labels.outcomes, examples=labels.rows)
        excluded_ends = np.delete(result.stays.end, labels.rows.stay)
        labels = _moved(labels, cohort, hours, asked=options.hours is not None)
        earliest = result.step if options.until_end else options.hours
        if spec.like is None and earliest and cohort.hours and labels.rows.labelled.any() and not labels.timed:
            _check_no_labels_lost(excluded_ends, earliest, cohort.hours)
    elif given.timed:
        hours = spec.hours(labels.own_hours(result.step))

    if audit.flow and audit.flow[-1][0] == NOT_ENDED:  # that rule is about to be applied afresh
        audit.flow.pop()
    labels = spec.outcomes(labels)
    last = last_event_times(cohort.events)[places >= 0]
    examples = make_examples(
        labels, result.stays, last, hours, result.step, audit, options.until_end, keep_ended=bool(spec.like)
    )
    return replace(result, outcomes=labels.outcomes, examples=examples, hours=hours, own_times=labels.timed)


def _moved(own: Labels, cohort: Cohort, hours: float | None, asked: bool) -> Labels:
    """The stored labels under another default prediction time."""
    labelled = replace(own, rows=own.rows[own.rows.labelled])
    if cohort.hours is None:
        return own if hours is None else own.at(hours)
    if not cohort.own_times:
        return replace(labelled, rows=replace(labelled.rows, time=np.full(len(labelled.rows), np.nan)))
    if asked and hours != cohort.hours and len(labelled.rows):
        raise InputError(
            "This cohort's labels hold for their own prediction times, which --hours cannot move. "
            "Give other --labels, or start from the raw data."
        )
    return labelled


def _check_no_labels_lost(end: np.ndarray, hours: float, prepared: float) -> None:
    """Stays that ended early have no stored labels. Without them, a model would learn only from those who stayed."""
    if returning := int(((end >= hours) & (end < prepared)).sum()):
        raise InputError(
            f"This cohort holds no labels for the stays that ended between hours {hours:g} and {prepared:g} "
            f"({returning:,} of them). Give --labels again, or start from the raw data."
        )


def _channels(cohort: Cohort) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Blocks of events with the stay of each and its channel, counting every level of every variable."""
    first = np.cumsum([0] + [len(variable.channels) for variable in cohort.variables])
    textual = np.array([bool(variable.levels) for variable in cohort.variables])
    for rows, stay in stay_blocks(cohort.events):
        variable = cohort.events.variable[rows]
        level = np.where(textual[variable], cohort.events.value[rows], 0).astype(np.int64)
        yield rows, stay, first[variable] + level


def _as_categories(cohort: Cohort, learned: tuple[Variable, ...]) -> Cohort:
    """The cohort with levels for the variables that it took for numbers, and that a model knows as codes."""
    codes = {key(item.name): item.levels for item in learned if item.levels}
    variables = list(cohort.variables)
    events = cohort.events
    for place, variable in enumerate(variables):
        if variable.levels or key(variable.name) not in codes:
            continue
        numbers = [number.value for number in map(read_number, codes[key(variable.name)]) if number]
        if len(set(numbers)) < len(numbers):
            raise InputError(
                f"This cohort holds {variable.name} as numbers, which do not tell the model's codes apart. Give the "
                f"raw data, or prepare it with --category {variable.name}."
            )
        rows = events.variable == place
        events = replace(events, value=events.value.copy())
        distinct, events.value[rows] = np.unique(events.value[rows], return_inverse=True)
        variables[place] = replace(
            variable, levels=tuple(np.format_float_positional(code, trim="-") for code in distinct)
        )
    return replace(cohort, variables=tuple(variables), events=events)


def _blocks(cohort: Cohort, places: np.ndarray, wanted: Callable[[str], bool] | None) -> Iterator[Block]:
    forms = [
        RowForm(item.name, item.unit, level if wanted is None or wanted(item.name) else "", item.static)
        for item in cohort.variables
        for level in item.levels or (None,)
    ]
    for rows, stay, channel in _channels(cohort):
        yield Block(places[stay], cohort.events.time[rows], forms, channel, cohort.events.value[rows])


def _in_use(cohort: Cohort, until: np.ndarray, wanted: Callable[[str], bool]) -> tuple[Variable, ...]:
    """The wanted variables and levels that occur by the new prediction times."""
    seen = np.zeros(sum(len(variable.channels) for variable in cohort.variables), bool)
    for rows, stay, channel in _channels(cohort):
        seen[channel[cohort.events.time[rows] <= until[stay]]] = True
    flags = iter(seen)
    variables = []
    for variable in cohort.variables:
        used = [next(flags) for _ in variable.channels]
        if any(used) and wanted(variable.name):
            variables.append(replace(variable, levels=tuple(compress(variable.levels, used))))
    if not variables:
        raise InputError(
            "No chosen variable has a value at or before the prediction time. Check --hours, --variables and --drop."
        )
    return tuple(variables)


def _uncount(cohort: Cohort, until: np.ndarray, audit: Audit) -> None:
    """Take the stored events out of the audit, since they are about to be counted again."""
    statuses = audit.rows.get(TABLE, {})
    for rows, stay in stay_blocks(cohort.events):
        time = cohort.events.time[rows]
        limit = until[stay]
        for status, count in ((KEPT, time <= limit), (LATE, time > limit), (EXCLUDED, np.isnan(limit))):
            statuses[status] = statuses.get(status, 0) - int(count.sum())
    audit.rows[TABLE] = {status: count for status, count in statuses.items() if count > 0}
