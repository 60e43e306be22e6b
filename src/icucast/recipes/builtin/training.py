"""Training the built-in model's networks and trees, and calibrating them on patients that they did not see."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from icucast.cohort.kinds import BINARY
from icucast.cohort.scaling import Scale
from icucast.networks.layers import Linear, dropout
from icucast.networks.perceptron import Affine, Perceptron
from icucast.recipes.builtin.augmentation import Rows, drawn_rows
from icucast.recipes.builtin.inputs import INPUTS, Pooling, catalogue_variables
from icucast.recipes.builtin.outcomes import EVENTS, LAST_HOUR, LATER_SEPSIS, LEARNED
from icucast.recipes.builtin.public import Block
from icucast.recipes.builtin.scorer import SEPSIS, Scorer, network_inputs
from icucast.stats.calibration import Calibration
from icucast.stats.trees import Trees, fit_trees
from icucast.training.compilation import random_key
from icucast.training.loop import AdamW, Record, TrainState, TrainStep, init_state, train
from icucast.workers import parallel_map

# Of each label's mean loss. The events and forecasts matter little in themselves, but keep the rest from overfitting.
LOSS_WEIGHTS = {
    "mortality": 0.6,
    "long_stay": 0.25,
    "stay_over_a_week": 0.2,
    "death_within_a_year": 0.3,
    "cardiac_surgery_unit": 0.1,
    "medical_unit": 0.1,
    SEPSIS: 1.8,
    LATER_SEPSIS: 0.25,
} | dict.fromkeys(EVENTS, 0.12)
FORECAST_WEIGHT = 0.15  # of each input's
WITH_TREES = ("mortality", SEPSIS)
HOURS_DRAWN = 0.04  # of each copy of a stay
HOURS_CHECKED = 0.25  # of each held-out stay
UNALTERED = 8  # one copy in so many is left as it was charted
SCALE_ROWS = 50_000
UPDATES = 100  # in one iteration of the training loop
UNCUT_HOURS = 48  # later hours of PhysioNet 2019 are mostly those of stays that go on to sepsis
TREND_HOURS = 72  # the sepsis rate is flat after this

jax.tree_util.register_dataclass(Affine)
jax.tree_util.register_dataclass(Perceptron)


@dataclass(frozen=True)
class Recipe:
    """The defaults made the shipped model."""

    copies: int = 16  # of each stay
    folds: int = 5  # each network leaves one out
    width: int = 128
    dropout: float = 0.4
    steps: int = 4000
    batch: int = 384
    rate: float = 3e-3
    decay: float = 0.7
    trees: int = 350
    tree_rate: float = 0.06
    tree_rows: int = 150_000
    tree_share: float = 0.4
    seed: int = 0


class Trained(NamedTuple):
    scorer: Scorer
    calibrations: tuple[Calibration, ...]  # for each outcome of `LAST_HOUR`
    held_out: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]  # by outcome: logits, labels and weights


class _Data(NamedTuple):
    """[row, ...] arrays on the device."""

    ranks: Array
    offset: Array  # the logit of each label's rate at that hour
    labels: Array
    ahead: Array
    weight: Array


class _RowStep(TrainStep):
    """Minimises the losses of the labels and of the forecasts, on batches drawn from some of the rows."""

    optimiser: AdamW
    label_weights: Array
    updates: int = eqx.field(static=True)
    batch: int = eqx.field(static=True)
    dropout: float = eqx.field(static=True)

    def __call__(self, state: TrainState, data: tuple[_Data, Array], key: PRNGKeyArray) -> tuple[TrainState, Record]:
        everything, allowed = data

        def loss(network: Perceptron, key: PRNGKeyArray) -> Array:
            draw_key, noise_key = jax.random.split(key)
            drawn = jax.random.choice(draw_key, allowed, (self.batch,))
            rows = _Data(*(part[drawn].astype(jnp.float32) for part in everything))
            layer_keys = jax.random.split(noise_key)
            inputs = network_inputs(rows.ranks, jnp)
            outputs = network(inputs, lambda values, layer: dropout(values, self.dropout, layer_keys[layer]))
            scores, forecasts = jnp.split(outputs, [len(LEARNED)], axis=1)
            label_losses = BINARY.loss(scores + rows.offset, jnp.nan_to_num(rows.labels), jnp) * ~jnp.isnan(rows.labels)
            errors = (forecasts - jnp.nan_to_num(rows.ahead)) ** 2 * ~jnp.isnan(rows.ahead)
            losses = label_losses @ self.label_weights + FORECAST_WEIGHT * errors.sum(axis=1)
            return rows.weight @ losses / rows.weight.sum()

        state, mean_loss = self.optimiser.descend(loss, state, key, self.updates)
        return state, {"loss": mean_loss}


def train_scorer(blocks: list[Block], recipe: Recipe) -> Trained:
    """The networks of all folds, with trees of all patients. Each fold's own network and trees give its calibration."""
    pooling = Pooling.of(catalogue_variables(), 1.0)
    rows = _training_rows(blocks, recipe)
    checked = Rows.joined(parallel_map(lambda block: drawn_rows(block, HOURS_CHECKED, None, _random(recipe)), blocks))
    fold_of = _random(recipe).permutation(max(block.patient.max() for block in blocks) + 1) % recipe.folds
    ranks = Scale.fit(rows.table[:: len(rows.table) // SCALE_ROWS + 1])
    base, trend = _base_rates(blocks)
    offset = np.tile(base, (len(rows.hour), 1))
    offset[:, LEARNED.index(SEPSIS)] += trend[np.minimum(rows.hour, TREND_HOURS) - 1]

    masks = [fold_of[rows.patient] != fold for fold in range(recipe.folds)]
    networks = _networks(rows, ranks, offset, masks, recipe)
    *fold_trees, trees = parallel_map(lambda mask: _trees(rows, offset, mask, recipe), [*masks, rows.hour > 0])
    unknown = np.empty(0)
    scorer = Scorer(pooling, ranks, tuple(networks), LEARNED, base, trees, recipe.tree_share, trend, unknown, unknown)

    scores = np.empty((len(checked.hour), len(scorer.names)))
    for fold in range(recipe.folds):
        held = fold_of[checked.patient] == fold
        blind = replace(scorer, networks=(networks[fold],), trees=fold_trees[fold])
        scores[held] = blind.of_table(checked.table[held], checked.hour[held])
    usual = scores[checked.weight == 1].astype(np.float32)
    return _calibrated(replace(scorer, centre=usual.mean(axis=0), spread=usual.std(axis=0)), scores, checked)


def _random(recipe: Recipe, *stream: int) -> np.random.Generator:
    return np.random.default_rng([recipe.seed, *stream])


def _training_rows(blocks: list[Block], recipe: Recipe) -> Rows:
    scale = Scale.fit(np.concatenate([block.values[::6].reshape(-1, len(INPUTS)) for block in blocks]))
    spread = np.concatenate([np.diff(scale.inverse(np.array([-0.5, 0.5]), place)) for place in range(len(INPUTS))])

    def copy(job: tuple[int, int]) -> Rows:
        number, place = job
        altering = spread.astype(np.float32) if number % UNALTERED else None
        return drawn_rows(blocks[place], HOURS_DRAWN, altering, _random(recipe, 1, number, place))

    return Rows.joined(parallel_map(copy, np.ndindex(recipe.copies, len(blocks))))  # type: ignore[arg-type]


def _base_rates(blocks: list[Block]) -> tuple[np.ndarray, np.ndarray]:
    """The logit of each label's rate, and how far that of sepsis is from its first two days' at each hour."""
    known, positive = np.zeros((2, TREND_HOURS, len(LEARNED)))
    for block in blocks:
        hour = np.minimum(np.arange(len(block.labels)), TREND_HOURS - 1)
        np.add.at(known, hour, (~np.isnan(block.labels)).sum(axis=1))
        np.add.at(positive, hour, np.nansum(block.labels, axis=1))
    base = BINARY.score(positive[:UNCUT_HOURS].sum(axis=0) / np.maximum(known[:UNCUT_HOURS].sum(axis=0), 1))
    sepsis = LEARNED.index(SEPSIS)
    nearby = np.exp(-0.5 * (np.subtract.outer(np.arange(TREND_HOURS), np.arange(TREND_HOURS)) / 2) ** 2)
    nearby[:-1, -1] = 0  # the last row holds all the later hours, and would swamp its neighbours
    rate = (nearby @ positive[:, sepsis] + BINARY.prediction(base[sepsis])) / (nearby @ known[:, sepsis] + 1)
    return base.astype(np.float32), (BINARY.score(rate) - base[sepsis]).astype(np.float32)


def _networks(
    rows: Rows, ranks: Scale, offset: np.ndarray, masks: list[np.ndarray], recipe: Recipe
) -> list[Perceptron]:
    """A network for each mask of the rows."""
    parts = (ranks(rows.table), offset, rows.labels, Scale.fit(rows.ahead)(rows.ahead), rows.weight)
    data = _Data(*(jnp.asarray(part.astype(np.float16)) for part in parts))
    labelled_share = np.maximum(np.average(~np.isnan(rows.labels), axis=0, weights=rows.weight), 0.01)
    label_weights = jnp.asarray([LOSS_WEIGHTS[name] for name in LEARNED] / labelled_share)
    updates = min(UPDATES, recipe.steps)
    optimiser = AdamW(recipe.rate, recipe.decay, float(recipe.steps))
    step = _RowStep(optimiser, label_weights, updates, recipe.batch, recipe.dropout)
    inputs = network_inputs(rows.table[:1]).shape[1]

    def trained(fold: int) -> Perceptron:
        key = jax.random.fold_in(random_key(recipe.seed), fold)
        allowed = _random(recipe, 2, fold).permutation(np.flatnonzero(masks[fold]))[: min(map(np.sum, masks))]
        state = init_state(_untrained, inputs, recipe.width, len(LEARNED) + len(INPUTS), key)
        state, _ = train(step, state, (data, jnp.asarray(allowed)), key, recipe.steps // updates, "the networks")
        return jax.device_get(state.network.with_outputs(len(LEARNED)))

    return parallel_map(trained, range(len(masks)))


def _untrained(inputs: int, width: int, outputs: int, key: PRNGKeyArray) -> Perceptron:
    keys = jax.random.split(key, 4)
    layers = (
        Linear(inputs, width, keys[0], gain=1.5),
        Linear(width, width, keys[1], gain=1.5),
        Linear(width, outputs, keys[2], gain=0.1),
        Linear(inputs, outputs, keys[3], gain=0.0),
    )
    return Perceptron(*(Affine(layer.weight, layer.bias) for layer in layers))


def _trees(rows: Rows, offset: np.ndarray, mask: np.ndarray, recipe: Recipe) -> dict[str, Trees]:
    """For each of `WITH_TREES`. They see the hours as they were drawn, and their offset allows for that."""
    found = {}
    for name in WITH_TREES:
        column = LEARNED.index(name)
        septic = name == SEPSIS
        chance = np.ones(len(mask)) if septic else rows.weight
        usable = mask & ~np.isnan(rows.labels[:, column]) & (_random(recipe, 3).random(len(mask)) < chance)
        chosen = np.sort(_random(recipe, 4).permutation(np.flatnonzero(usable))[: recipe.tree_rows])
        found[name] = fit_trees(
            rows.table[chosen],
            rows.labels[chosen, column],
            np.ones(len(chosen)),
            BINARY,
            recipe.seed,
            recipe.trees,
            recipe.tree_rate,
            offset=offset[chosen, column] - (np.log(rows.weight.min()) if septic else 0),
            # A patient's many rows are nearly alike, so a leaf needs more of them than usual.
            options={"min_data_in_leaf": len(chosen) // 400 + 5, "lambda_l2": 50, "bagging_fraction": 0.5},
        )
    return found


def _calibrated(scorer: Scorer, scores: np.ndarray, checked: Rows) -> Trained:
    calibrations = []
    held_out = {}
    for name, last_hour in LAST_HOUR.items():
        labels = checked.labels[:, LEARNED.index(name)]
        chosen = (
            ~np.isnan(labels) & (checked.hour <= min(last_hour, UNCUT_HOURS)) & (~checked.repeated | (name == SEPSIS))
        )
        score = scores[chosen, scorer.names.index(name)]
        # A drift that is fitted to the first two days must not be carried on for weeks.
        hour = checked.hour[chosen] if last_hour <= UNCUT_HOURS else 0.0
        weight = checked.weight[chosen]
        line = Calibration.of_sample(score, labels[chosen], weight, checked.patient[chosen], BINARY, np.ones(2), hour)
        calibrations.append(line)
        held_out[name] = (line.at(hour).linear(score), labels[chosen], weight)
    return Trained(scorer, tuple(calibrations), held_out)
