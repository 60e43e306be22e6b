"""Training from an earlier run, without letting what that run saw inflate the new one's evidence."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from icucast.cohort import splits
from icucast.cohort.cohort import NO_START, Cohort, Stays
from icucast.errors import InputError
from icucast.model import Model, load
from icucast.recipes.method import Method
from icucast.recipes.pretraining import Pretrained, Pretraining
from icucast.reuse import carried_over, forecast_weights_of, forecasters_of
from icucast.validation import secret
from icucast.validation.checks import has_enough_labels
from icucast.validation.fingerprints import FILE, Fingerprints
from icucast.validation.folds import Folds


@dataclass(frozen=True)
class WarmStart:
    """An earlier run, whose encoder and forecast weights a new training starts from."""

    model: Model
    fingerprints: Fingerprints | None

    @classmethod
    def of(cls, run: Any) -> Self:
        """From a run's folder, from what `train` returned, or from a model alone."""
        if isinstance(run, Model):
            earlier = cls(run, None)
        elif hasattr(run, "fingerprints"):
            earlier = cls(run.model, run.fingerprints)
        else:
            earlier = cls(load(run), Fingerprints.load(Path(run)))
        if earlier.model.is_builtin:
            raise InputError("The default method, stack, starts from the built-in model anyway. Leave out --from.")
        if not earlier.has_encoder and earlier.model.forecast_weights is None:
            raise InputError(
                f"That run was made by {earlier.model.name}, which pretrains no encoder. "
                "Start from a run of stack, autoselect or pretrain-all."
            )
        return earlier

    @property
    def has_encoder(self) -> bool:
        """A run of `stack` has none where the built-in model stood in for pretraining."""
        return bool(forecasters_of(self.model))

    @property
    def used_labels(self) -> bool:
        """Whether labels may have shaped what is carried over, in that run or one before it."""
        model = self.model
        guided = model.method.labels_guide_encoder
        return (guided and bool(model.outcomes)) or model.pretrained.weights is not None

    def starting(self, name: str, method: Method) -> Method:
        """The method, set to use a pretrained encoder."""
        method = method.warm_started()
        if not method.pretraining.encoders:
            raise InputError(
                f"{name} uses no pretrained encoder, so it cannot start from a run. "
                "Leave out --from, or choose stack, autoselect or tp-amtl."
            )
        return method

    def folds(self, cohort: Cohort, count: int, seed: int) -> Folds:
        """Folds of the patients who can be held out fairly. Their cohort's audit says who cannot."""
        fold = np.full(len(cohort.examples), -1)
        notes = [f"The encoder comes from an earlier run of {self.model.name}; there was no new pretraining."]
        if not self.has_encoder:
            notes = [f"The forecast weights come from an earlier run of {self.model.name}, which has no encoder."]
        if count and cohort.outcomes:
            fair = ~self._known(cohort)
            if known := cohort.subset(~fair & cohort.examples.labelled).patient_count:
                notes.append(
                    f"{known:,} labelled patients were trained on but never held out: the earlier run "
                    "learned from their labels, or from their records after the prediction time."
                )
            if cohort.examples.labelled[fair].any() and has_enough_labels(cohort.subset(fair), count):
                fold[fair] = splits.folds(cohort.subset(fair), count, seed)
            else:
                notes.append("Too few other patients have labels, so there is no cross-validated figure.")
        cohort = replace(cohort, audit=replace(cohort.audit, notes=[*notes, *cohort.audit.notes]))
        return Folds(cohort, fold, seed, self._pretrained)

    def fingerprints_with(self, cohort: Cohort) -> Fingerprints | None:
        """Of everyone behind the new model. None where some are unknown, so that no check passes wrongly."""
        if self.fingerprints is None:
            return Fingerprints.of(cohort) if self._cannot_leak(cohort) else None
        return Fingerprints.of(cohort).joined(self.fingerprints)

    def _cannot_leak(self, cohort: Cohort) -> bool:
        """Whether the earlier run saw no label and no hour after this cohort's first prediction."""
        had_labels = self.model.outcomes or self.used_labels
        return not had_labels and self.model.times.last <= cohort.examples.time.min()

    def _known(self, cohort: Cohort) -> np.ndarray:
        """[example]: the patients whose outcomes the earlier run may have given to the encoder."""
        examples = cohort.examples
        if self.fingerprints is not None:
            seen = self.fingerprints.recognise(cohort)
            past_prediction = seen.until[examples.stay] > examples.time + 1e-6
            returned = _returned_later(cohort.stays, ~np.isnan(seen.until))[examples.stay]
            known = examples.labelled & (past_prediction | returned)
            known |= seen.labelled[examples.stay] & self.used_labels
        elif self._cannot_leak(cohort):  # but it may have read any of these stays
            every_stay = np.ones(len(cohort.stays.id), bool)
            known = examples.labelled & _returned_later(cohort.stays, every_stay)[examples.stay]
        else:
            raise InputError(
                f"The earlier run came without {FILE}, or you lack the secret that opens it. So it cannot be checked "
                "whether it already saw the patients that cross-validation would hold out. Restore that file, set "
                f"{secret.VARIABLE} to the secret of whoever trained it, or use --folds 0."
            )
        patient = splits.patient_index(cohort)[1]
        return np.isin(patient, patient[known])

    def _pretrained(self, pretraining: Pretraining, cohort: Cohort, seed: int) -> Pretrained:
        if not self.has_encoder:
            return replace(pretraining.run(cohort, seed), weights=forecast_weights_of(self.model, cohort))
        if not pretraining.encoders:  # a baseline
            return pretraining.run(cohort, seed)
        return carried_over(self.model, cohort, pretraining.columns)


def _returned_later(stays: Stays, trained: np.ndarray) -> np.ndarray:
    """[stay]: whether training read another stay of its patient that may have come later, which tells of survival."""
    patient = np.unique(stays.patient.astype(str), return_inverse=True)[1]
    latest = np.full(len(patient), NO_START)
    np.maximum.at(latest, patient[trained], stays.start[trained])
    has_others = np.bincount(patient, trained)[patient] > trained
    return np.where(stays.start == NO_START, has_others, latest[patient] > stays.start)
