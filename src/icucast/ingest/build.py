"""From a source's records to a cohort."""

from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from icucast import limits
from icucast.catalogue.cells import key
from icucast.cohort.audit import Audit
from icucast.cohort.cohort import DEFAULT_HOURS, NO_START, Cohort, Events, Examples, Variable
from icucast.cohort.labels import Labels
from icucast.errors import InputError
from icucast.ingest.coding import Coder, RowForm
from icucast.ingest.conditions import identities_read
from icucast.ingest.derived import with_derived_variables, with_parts
from icucast.ingest.examples import Schedule, every_step, last_times, make_examples
from icucast.ingest.gathering import BLOCK, Block, Gatherer, last_event_times
from icucast.ingest.horizons import needs_horizons, with_horizons
from icucast.ingest.inference import Inference
from icucast.ingest.naming import with_left_out
from icucast.ingest.pace import check_not_days, check_time_unit, intervals, with_intervals
from icucast.ingest.pressures import split_pressures
from icucast.ingest.spec import HORIZON, CohortSpec, no_match, renumber, select_stays
from icucast.ingest.tallies import AS_WRITTEN, Survey
from icucast.ingest.tasks import TaskSet, apply_tasks, load_tasks
from icucast.progress import progress
from icucast.sources.options import DEFAULT_MAX_VARIABLES
from icucast.sources.records import Records
from icucast.sources.tables.headers import header_key


def build_cohort(records: Records, spec: CohortSpec, source: str) -> Cohort:
    """The cohort that `spec` asks for. The records' events are used up."""
    return _Builder(records, spec, source).build()


class _Builder:
    def __init__(self, records: Records, spec: CohortSpec, source: str) -> None:
        self.records = records
        self.spec = spec
        self.audit = records.audit
        self.step = spec.step()
        self.source = source
        self.names = [name for name in records.events["variable"].unique() if name]
        self.naming = spec.naming(source, self.names)
        self.names += self._split_pressures()
        # `places` holds the cohort's index for each row of the records' stays, or -1 once the stay is left out.
        self.stays, self.places = select_stays(records.stay_arrays(), records.stays["stay_id"].arg_sort().to_numpy())

    def build(self) -> Cohort:
        records = self.records
        spec = self.spec
        if not self.audit.flow:
            self.audit.flow.append(("read", len(self.stays.id)))
        self._keep_stays(spec.in_split(self.stays.split, self.audit))

        tasks = load_tasks(spec.options.tasks) if spec.options.tasks else None
        outcomes, examples, hours, own_times = self._by_rules(tasks) if tasks else self._by_labels()
        if examples.time.max() > records.horizon:
            raise InputError(
                f"These records stop at hour {records.horizon:g}, before the prediction time of "
                f"{examples.time.max():g}. Give an earlier one."
            )
        until = last_times(examples, len(self.stays.id))
        variables = spec.like.variables if spec.like else self._inputs(until, tasks)

        horizon = min(max(HORIZON, examples.time.max()), records.horizon)
        coder = Coder(variables, self.naming)
        gatherer = Gatherer(coder, until, horizon, self.audit, spec.facts_by(), self.step, records.may_repeat)
        hours_assumed = self.source == "table" and not spec.options.time_unit and (self.stays.start == NO_START).all()
        if spec.like:
            wanted = spec.wanted_by_model(self.names, coder)
            events = self._gather(gatherer, {name for name in self.names if not wanted(name)}, last_use=True)
            if hours_assumed:
                assumed = self.step if spec.like.hours else None
                check_time_unit(events, variables, spec.catalogue, last_event_times(events), assumed)
            gatherer.check_for_model(events, wanted)
        else:
            events = self._gather(gatherer, set(), last_use=True)
            variables = with_intervals(variables, intervals(events, len(variables), until))
            if hours_assumed:
                check_not_days(variables, spec.catalogue, last_event_times(events))
        return Cohort(
            variables=variables,
            outcomes=outcomes,
            stays=self.stays,
            events=events,
            examples=examples,
            step=self.step,
            hours=hours,
            horizon=horizon if gatherer.cut else records.horizon,
            source=self.source,
            audit=self.audit,
            own_times=own_times,
            doubts=gatherer.doubts,
            span=records.span,
        )

    def _split_pressures(self) -> list[str]:
        """Turn cells such as 120/80 into an event for each pressure, and return the new names."""
        codes = {key(name) for name in self.spec.options.category}
        coder = Coder(self.spec.like.variables, self.naming) if self.spec.like else None

        def splits(name: str, mostly_pressures: bool) -> bool:
            if coder:
                return coder.splits(name)
            return key(name) not in codes and (mostly_pressures or self.naming.blood_pressure(name) is not None)

        self.records.events, names = split_pressures(self.records.events, splits, self.audit)
        return names

    def _inputs(self, until: np.ndarray, tasks: TaskSet | None) -> tuple[Variable, ...]:
        options = self.spec.options
        keep = tasks.variables if tasks else None
        drop = tasks.drop if tasks else ()
        for name in options.category:
            if key(name) not in map(key, self.names):
                raise no_match("category", name, self.names)
        most = options.max_variables or (None if options.variables or keep else DEFAULT_MAX_VARIABLES)
        survival = {header_key(name) for name in (options.duration, options.event) if name}  # in one wide table
        not_inputs = {*self.records.not_inputs, *(name for name in self.names if header_key(name) in survival)}
        chosen = self.spec.wanted(self.names, self.naming.other_names, keep, drop)
        allowed = self.spec.wanted(self.names, self.naming.other_names, None, drop)
        inference = self._inference(until, self.audit)
        variables = inference.variables(lambda name: chosen(name) and name not in not_inputs, most)
        variables = with_derived_variables(variables, self.spec.catalogue, chosen)
        # What a task set merely does not list may still count as a broader variable that it does.
        unused = [(name, static) for name, static in inference.unused if chosen(name) or not allowed(name)]
        variables = with_left_out(variables, unused, self.naming)
        # Facts alone will do only where they were chosen, or where the data has nothing else.
        facts_will_do = options.variables or options.drop or keep or self.records.events["time"].is_null().all()
        if any(facts_will_do or not variable.static for variable in variables):
            return variables
        raise InputError(
            "No timed variable has a value at or before the prediction time. Check the times (--time-unit, --hours, "
            "the stays' start) and the choice of variables."
        )

    def _by_labels(self) -> Schedule:
        records = self.records
        spec = self.spec
        labels = renumber(self._own_labels(), self.places)
        hours = spec.hours(None if records.whole_stays else labels.own_hours(self.step))
        if needs_horizons(labels, spec):
            return with_horizons(labels, self.stays, self._last_events(), hours, self.step, spec, self.audit)
        labels = spec.outcomes(labels)
        if records.whole_stays and hours is not None:
            labels = labels.at(hours)
        last = self._last_events() if hours is None else np.zeros(0)
        examples = make_examples(
            labels, self.stays, last, hours, self.step, self.audit, spec.options.until_end, keep_ended=bool(spec.like)
        )
        return Schedule(labels.outcomes, examples, hours, labels.timed)

    def _own_labels(self) -> Labels:
        """The records' labels. For --within, a database's mortality begins at the death."""
        records = self.records
        labels = records.labels
        names = [outcome.name for outcome in labels.outcomes]
        deaths = records.findings.filter(finding="death", value=1)
        if names != ["mortality"] or self.spec.options.labels is not None or not self.spec.within():
            return labels
        onset = np.full((len(records.stays), 1), np.nan, np.float32)
        onset[deaths["stay"].to_numpy(), 0] = deaths["time"].to_numpy()
        return replace(labels, rows=replace(labels.rows, onset=onset[labels.rows.stay]))

    def _last_events(self) -> np.ndarray:
        """The hour of each stay's last event, or 0."""
        last = np.zeros(len(self.stays.id) + 1)
        timed = self.records.events.lazy().filter(pl.col("time") <= limits.STEPS * self.step)
        latest = timed.group_by("stay").agg(pl.col("time").max()).collect(engine="streaming")
        last[self.places[latest["stay"].to_numpy()]] = latest["time"].to_numpy()
        return last[:-1]

    def _rule_times(self, tasks: TaskSet) -> tuple[Examples, float | None, float]:
        """The examples to label, their prediction time or None for every step, and the hour at which records stop."""
        spec = self.spec
        stop = self.records.horizon
        hours = spec.options.hours or tasks.hours or spec.hours(None) or DEFAULT_HOURS
        if spec.options.until_end:
            last = self._last_events()
            limit = spec.last_hour(self.step) if tasks.has_windows or spec.like else hours
            steps = every_step(Labels.none(), self.stays, last, min(limit, stop), self.step)
            if (self.stays.end > last.max() + tasks.reach).any():  # the extract was cut short of the stays' ends
                stop = min(stop, np.ceil(last.max()))
            return make_examples(steps, self.stays, last, None, self.step, self.audit), None, stop
        if hours + tasks.reach > stop and np.isfinite(tasks.reach):
            raise InputError(
                f"These records stop at hour {stop:g}, and the tasks read them up to hour "
                f"{hours + tasks.reach:g}. Give earlier --hours, or other tasks."
            )
        return make_examples(Labels.none(), self.stays, np.zeros(0), hours, self.step, self.audit), hours, stop

    def _by_rules(self, tasks: TaskSet) -> Schedule:
        """The rules read a cohort of their own, so what they see of later hours cannot shape the inputs."""
        records = self.records
        spec = self.spec
        catalogue = spec.catalogue
        ruled_names = [rule.name for rule in tasks.outcomes]
        tasks = tasks.only(tuple(name for name in spec.asked() if spec.options.outcome or name in ruled_names))
        tasks = tasks.within(spec.within())
        count = len(self.stays.id)
        examples, hours, stop = self._rule_times(tasks)

        inputs = records.events
        if records.observed is not None:
            records.events = records.observed
        needs = identities_read(with_parts(tuple(tasks.needs), catalogue), catalogue)

        def is_needed(name: str) -> bool:
            return catalogue.identity(self.naming.meaning(name)[0]) in needs

        until = last_times(examples, count) + tasks.reach
        variables = self._inference(until, Audit()).variables(is_needed, None)
        variables = with_derived_variables(variables, catalogue, is_needed)
        others = [(name, False) for name in self.names if not is_needed(name)]
        variables = with_left_out(variables, others, self.naming)
        gatherer = Gatherer(Coder(variables, self.naming), until, np.inf, Audit(), may_repeat=records.may_repeat)
        events = self._gather(gatherer, set(), last_use=False)
        records.events = inputs
        records.observed = None
        ruled = Cohort(variables, (), self.stays, events, examples, self.step, hours, stop, audit=self.audit)
        ruled = apply_tasks(tasks, ruled, records.findings, self.places, catalogue)
        places = self._keep_stays(np.isin(np.arange(count), ruled.examples.stay))
        labels = spec.outcomes(renumber(Labels(ruled.examples, ruled.outcomes), places))
        return Schedule(labels.outcomes, labels.rows, hours, own_times=hours is not None)

    def _keep_stays(self, chosen: np.ndarray) -> np.ndarray:
        self.stays, places = select_stays(self.stays, chosen)
        self.places = np.append(places, -1)[self.places]
        return places

    def _inference(self, until: np.ndarray, audit: Audit) -> Inference:
        categories = {key(name) for name in (*self.records.categories, *self.spec.options.category)}
        survey = Survey(self.records.events, np.append(until, np.nan)[self.places], self.naming)
        return Inference(survey, categories, audit)

    def _gather(self, gatherer: Gatherer, hidden: Set[str], last_use: bool) -> Events:
        """The events of the gatherer's variables. Those named in `hidden` count as having no value."""
        events = self.records.events
        total = len(events)
        slices = list(events.iter_slices(BLOCK))[::-1]
        used = [name for name in self.names if gatherer.coder.places(name) and name not in hidden]
        textual = [name for name in used if gatherer.coder.reads_text(name)]
        if last_use:  # so that each block's memory is free once it is coded
            self.records.events = events.clear()
        else:  # the rules read a few variables, and keep no account of the rest
            slices = [rows.filter(pl.col("variable").is_in(used)) for rows in slices]
        del events

        def blocks() -> Iterator[Block]:
            with progress("Building the cohort", total) as advance:
                while slices:
                    rows = slices.pop()
                    yield self._block(rows, used, textual, hidden)
                    advance(len(rows))

        return gatherer.gather(blocks(), total)

    def _block(self, rows: pl.DataFrame, used: list[str], textual: list[str], hidden: Set[str]) -> Block:
        """Each distinct form of row is listed once, so that the coder's rules run once for it."""
        name = pl.col("variable")
        time = pl.col("time")
        text: Any = pl.when(pl.col("value").is_null() & name.is_in(used)).then(pl.col("text").fill_null(""))
        if textual:
            written = rows["variable"].is_in(textual).arg_true()
            cells = rows[written].select(AS_WRITTEN).to_series()
            rows = rows.with_columns(rows["text"].clone().scatter(written, cells))
            text = text.when(name.is_in(textual)).then("text")
        keys = rows.select(name, "unit", text=text, static=time.is_null())
        distinct = keys.unique().with_row_index("form")
        form = keys.join(distinct, on=keys.columns, how="left", nulls_equal=True, maintain_order="left")["form"]
        forms = [RowForm(*row[1:]) for row in distinct.iter_rows()]
        if hidden:
            forms = [item._replace(text="") if item.name in hidden else item for item in forms]
        return Block(
            stay=self.places[rows["stay"].to_numpy()],
            time=rows["time"].fill_null(-np.inf).to_numpy(),
            forms=forms,
            form=form.to_numpy(),
            number=rows["value"].to_numpy(),
        )
