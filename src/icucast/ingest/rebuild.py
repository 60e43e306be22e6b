"""Options, or a model's variables, applied to a cohort that is already prepared."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from icucast.catalogue.cells import read_number
from icucast.cohort.audit import KEPT, Audit
from icucast.cohort.cohort import Cohort, Doubt, Variable
from icucast.cohort.labels import Labels
from icucast.errors import InputError, listing
from icucast.ingest.coding import Coder, RowForm
from icucast.ingest.doubts import check_medians, file_doubts
from icucast.ingest.examples import NOT_ENDED, check_steps, last_times, make_examples
from icucast.ingest.gathering import TABLE, Block, Gatherer, last_event_times, stay_blocks
from icucast.ingest.horizons import LABELS_OF, needs_horizons, with_horizons
from icucast.ingest.magnitudes import ODD
from icucast.ingest.naming import Naming, with_left_out
from icucast.ingest.spec import CohortSpec, renumber, select_stays
from icucast.ingest.statuses import EXCLUDED, LATE, Coded

RAW_ONLY = (
    "format", "layout", "stays", "static", "tasks", "category", "sheet", "max_variables", "min_age", "without",
    "span",
)  # fmt: skip
FOR_LABELS = ("columns", "time_unit", "date_order", "decimal", "encoding", "positive", "classes", "numeric")
FOR_MODELS = ("unit", "rename")


def check_options(spec: CohortSpec) -> None:
    """Refuse the options that apply only to raw data."""
    options = spec.options
    unused = [*(FOR_LABELS if options.labels is None else ()), *(FOR_MODELS if spec.like is None else ())]
    if unusable := options.given(*RAW_ONLY, *unused):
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
    names = [variable.name for variable in cohort.variables]
    naming = spec.naming(cohort.source, names)
    coder = Coder(like.variables if like else cohort.variables, naming)
    for variable in cohort.variables:
        if variable.unit and naming.identity(variable.name) in map(naming.identity, spec.options.unit):
            raise InputError(f"This cohort holds {variable.name} in {variable.unit}. Use --unit with the raw data.")
    wanted = spec.wanted_by_model(names, coder) if like else spec.wanted(names, naming.other_names)
    everything = all(wanted(variable.name) for variable in cohort.variables)
    same_times = np.array_equal(before, until, equal_nan=True)
    if everything and same_times and coder.variables == cohort.variables and not spec.options.given(*FOR_MODELS):
        return _judged_by_model(result, coder, until) if like else result

    if like is None:
        coder = Coder(_in_use(cohort, np.append(until, np.nan)[places], wanted, naming), naming)
    _uncount(cohort, before, audit)
    gatherer = Gatherer(coder, until, cohort.horizon, audit, spec.facts_by(), result.step)
    source = _as_categories(cohort, coder)
    held = {place for name in names if coder.matcher.match(name).factor is None for place in coder.places(name)}

    def is_read(name: str) -> bool:
        """The cohort holds what it derived from urea, so the urea itself would count twice."""
        match = coder.matcher.match(name)
        return wanted(name) and (match.factor is None or match.timed not in held)

    events = gatherer.gather(_blocks(source, places, is_read if like else None), len(cohort.events.time))
    if like:
        gatherer.check_for_model(events, wanted)
    earlier = _doubts_of(cohort, places, lambda name: wanted(name) and bool(coder.places(name)))
    return replace(result, variables=coder.variables, events=events, doubts=earlier + gatherer.doubts)


def _judged_by_model(cohort: Cohort, coder: Coder, until: np.ndarray) -> Cohort:
    """The cohort, which has the model's variables, once its values have been compared with those of training."""
    events = cohort.events
    odd = [np.zeros(0, ODD)]
    for rows, stay in stay_blocks(events):
        coded = Coded.kept(events.variable[rows], events.value[rows])
        odd.append(coder.expectations.odd_values(stay, events.time[rows], coded))
    doubts, notes = file_doubts(events, np.concatenate(odd), coder.expectations, until)
    check_medians(events, coder.expectations, until, assumed={})
    cohort.audit.notes += notes
    return replace(cohort, doubts=cohort.doubts + doubts)


def _with_examples(
    result: Cohort, cohort: Cohort, places: np.ndarray, spec: CohortSpec, given: Labels | None
) -> Cohort:
    """`result`, which holds the stays chosen from `cohort`, with the examples and outcomes that `spec` asks for."""
    options = spec.options
    audit = result.audit
    hours = spec.hours(cohort.hours)
    labels = renumber(given or Labels(cohort.examples, cohort.outcomes), places)
    to_horizons = needs_horizons(labels, spec)
    if given is None:
        _check_made_labels(cohort, to_horizons, every_hour=options.until_end and spec.like is None)
        if hours == cohort.hours and not options.until_end and not to_horizons and len(labels.rows):
            labels = spec.outcomes(labels)
            check_steps(labels.rows.time.max(), result.step)
            return replace(result, outcomes=labels.outcomes, examples=labels.rows)
        excluded_ends = np.delete(result.stays.end, labels.rows.stay)
        if cohort.hours is not None or not to_horizons:  # one hour's labels do not tell a stay's outcome
            labels = _moved(labels, cohort, hours, asked=options.hours is not None)
        earliest = result.step if options.until_end else options.hours
        if spec.like is None and earliest and cohort.hours and labels.rows.labelled.any() and not labels.timed:
            _check_no_labels_lost(excluded_ends, earliest, cohort.hours)
    elif given.timed:
        hours = spec.hours(labels.own_hours(result.step))

    if audit.flow and audit.flow[-1][0] == NOT_ENDED:  # that rule is about to be applied afresh
        audit.flow.pop()
    last = last_event_times(cohort.events)[places >= 0]
    if to_horizons:
        return replace(result, **with_horizons(labels, result.stays, last, hours, result.step, spec, audit)._asdict())
    labels = spec.outcomes(labels)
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


def _check_made_labels(cohort: Cohort, to_horizons: bool, every_hour: bool) -> None:
    """Labels from a window say nothing of other windows, nor of the stays that had ended before it opened."""
    if not any(LABELS_OF + outcome.name in cohort.audit.rows for outcome in cohort.outcomes):
        return
    if to_horizons:
        raise InputError("This cohort's labels hold for the windows of its tasks. For others, give the raw data.")
    depends_on_time = NOT_ENDED in dict(cohort.audit.flow) or not np.isnan(cohort.examples.onset).all()
    if every_hour and cohort.hours is not None and depends_on_time:
        raise InputError(
            f"This cohort's labels hold for hour {cohort.hours:g} only, so --every-hour cannot repeat them. "
            "Give the raw data, with the same --tasks or --within."
        )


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


def _doubts_of(cohort: Cohort, places: np.ndarray, used: Callable[[str], bool]) -> tuple[Doubt, ...]:
    """The cohort's doubts about the variables in use. Only its raw data told which values stated no unit."""
    moved = [replace(doubt, stay=int(places[doubt.stay])) for doubt in cohort.doubts if used(doubt.variable)]
    return tuple(doubt for doubt in moved if doubt.stay >= 0)


def _as_categories(cohort: Cohort, coder: Coder) -> Cohort:
    """The cohort with levels for the variables that it took for numbers, and that a model knows as codes."""
    variables = list(cohort.variables)
    events = cohort.events
    for place, variable in enumerate(variables):
        if variable.levels or not coder.reads_text(variable.name):
            continue
        codes = {code for learned in coder.places(variable.name) for code in coder.variables[learned].levels}
        numbers = [number.value for number in map(read_number, codes) if number]
        if len(set(numbers)) < len(numbers):
            raise InputError(
                f"This cohort holds {variable.name} as numbers, which do not tell the model's codes apart. Give the "
                f"raw data, or prepare it with --category {variable.name}."
            )
        rows = events.variable == place
        events = replace(events, value=events.value.copy())
        distinct, events.value[rows] = np.unique(events.value[rows], return_inverse=True)
        levels = tuple(np.format_float_positional(code, trim="-") for code in distinct)
        variables[place] = replace(variable, levels=levels)
    return replace(cohort, variables=tuple(variables), events=events)


def _blocks(cohort: Cohort, places: np.ndarray, wanted: Callable[[str], bool] | None) -> Iterator[Block]:
    forms = [
        RowForm(item.name, item.unit, level if wanted is None or wanted(item.name) else "", item.static)
        for item in cohort.variables
        for level in item.levels or (None,)
    ]
    for rows, stay, channel in _channels(cohort):
        yield Block(places[stay], cohort.events.time[rows], forms, channel, cohort.events.value[rows])


def _in_use(cohort: Cohort, until: np.ndarray, wanted: Callable[[str], bool], naming: Naming) -> tuple[Variable, ...]:
    """The wanted variables and levels that occur by the new prediction times."""
    seen = np.zeros(sum(len(variable.channels) for variable in cohort.variables), bool)
    for rows, stay, channel in _channels(cohort):
        seen[channel[cohort.events.time[rows] <= until[stay]]] = True
    flags = iter(seen)
    variables = []
    left_out = []
    for variable in cohort.variables:
        used = [next(flags) for _ in variable.channels]
        if any(used) and wanted(variable.name):
            variables.append(replace(variable, levels=tuple(compress(variable.levels, used))))
        else:
            left_out += [(name, variable.static) for name in {variable.name: None, **dict(variable.spellings)}]
            left_out += variable.left_out
    if not variables:
        raise InputError(
            "No chosen variable has a value at or before the prediction time. Check --hours, --variables and --drop."
        )
    return with_left_out(variables, left_out, naming)


def _uncount(cohort: Cohort, until: np.ndarray, audit: Audit) -> None:
    """Take the stored events out of the audit, since they are about to be counted again."""
    statuses = audit.rows.get(TABLE, {})
    for rows, stay in stay_blocks(cohort.events):
        time = cohort.events.time[rows]
        limit = until[stay]
        for status, count in ((KEPT, time <= limit), (LATE, time > limit), (EXCLUDED, np.isnan(limit))):
            statuses[status] = statuses.get(status, 0) - int(count.sum())
    audit.rows[TABLE] = {status: count for status, count in statuses.items() if count > 0}
