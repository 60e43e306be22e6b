"""The one Newton solver, for generalised linear models whose coefficients have Gaussian priors about 0."""

from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts on first use, and scoring uses none

from icucast.cohort.kinds import OutcomeKind

STEP_SIZES = (1.0, 0.5, 0.25, 0.1, 0.01, 0.001)
MIN_CURVATURE = 1e-4
MAX_STEPS = 100


class Step(NamedTuple):
    size: float  # the share of the full step that was taken
    distance: float  # how far the full step moves the scores, in root mean square
    determined: np.ndarray  # [column] how far the labels determine each coefficient, from 0 to 1, if asked for


class Newton:
    """A fit under way. Its matrix products have the precision of `design`, except a least-squares Hessian's.

    With `intercept`, there is one beside the coefficients, and its prior is flat. The Hessian is the costly part,
    so it is kept until the scores have moved by `stale`.
    """

    def __init__(
        self,
        design: np.ndarray,
        labels: np.ndarray,
        weight: np.ndarray,
        kind: OutcomeKind,
        offset: np.ndarray | float = 0.0,
        intercept: bool = True,
        stale: float = 0.0,
    ) -> None:
        self.design = design
        self.labels = labels
        self.weight = weight
        self.kind = kind
        self.coefficients = np.zeros(design.shape[1])
        self.intercept = 0.0
        if intercept:
            self.intercept = float(kind.score(np.average(labels, weights=weight)) - np.mean(offset))
        self.score = np.full(len(labels), self.intercept) + offset
        self._has_intercept = intercept
        self._stale = stale
        self._overshot = False
        self.refresh()

    def refresh(self) -> None:
        """Take the Hessian at the present scores."""
        precision = self.weight * np.maximum(self.kind.curvature(self.score), MIN_CURVATURE)
        # Numbers can be fitted almost without error. The likelihood then outweighs the prior so far that
        # rounding in single precision would leave their sum indefinite.
        dtype = np.dtype(np.float64) if self.kind.least_squares else self.design.dtype
        self.hessian = Hessian(self.design, precision, self._has_intercept, dtype)
        self._hessian_score = self.score

    def step(self, variances: np.ndarray, counting: bool = False) -> Step:
        """Take one step under these prior variances. `counting` asks for `Step.determined`, which costs more."""
        moved_on = self._overshot or self.hessian.distance(self.score - self._hessian_score) > self._stale
        if moved_on and not self.kind.least_squares:
            self.refresh()
        errors = self.weight * (self.labels - self.kind.prediction(self.score))
        gradient = errors.astype(self.design.dtype) @ self.design - errors.sum() * self.hessian.centre
        move, determined = self.hessian.solve(gradient - self.coefficients / variances, variances, counting)
        shift = errors.sum() / self.hessian.total - self.hessian.centre @ move if self._has_intercept else 0.0
        change = self.design @ move.astype(self.design.dtype) + np.float64(shift)

        size = 1.0 if self.kind.least_squares else self._step_size(move, change, variances)
        self.coefficients = self.coefficients + size * move
        self.intercept += size * float(shift)
        self.score = self.score + size * change
        self._overshot = size < 1
        return Step(size, self.hessian.distance(change), determined)

    def converge(self, variances: np.ndarray) -> bool:
        """Step to the optimum, and return whether there was one."""
        return any(self.step(variances).distance < 1e-7 for _ in range(MAX_STEPS))

    def _step_size(self, move: np.ndarray, change: np.ndarray, variances: np.ndarray) -> float:
        """With a rare outcome the full step can overshoot. The cost is convex, so the search ends at its first rise."""
        best_size, best_cost = 1.0, np.inf
        for size in STEP_SIZES:
            penalty = (self.coefficients + size * move) ** 2 @ (0.5 / variances)
            cost = self.weight @ self.kind.loss(self.score + size * change, self.labels) + penalty
            if cost >= best_cost:
                break
            best_size = size
            best_cost = cost
        return best_size


class Hessian:
    """The likelihood's Hessian, held in whichever space is smaller: that of the rows or that of the columns.

    Centring the columns on their precision-weighted mean integrates out an intercept with a flat prior.
    """

    def __init__(self, design: np.ndarray, precision: np.ndarray, centred: bool, dtype: np.dtype) -> None:
        self.total = precision.sum()
        self._share = precision / self.total
        self.centre = self._share.astype(design.dtype) @ design if centred else np.zeros_like(design[0])
        self._wide = design.shape[0] < design.shape[1]
        rows = np.subtract(design, self.centre, dtype=dtype)
        rows *= np.sqrt(precision, dtype=dtype)[:, None]
        self._matrix = rows if self._wide else rows.T @ rows

    def distance(self, change: np.ndarray) -> float:
        """The root mean square of a change in the scores, where each row counts by its precision."""
        return float(np.sqrt(self._share @ change**2))

    def solve(self, gradient: np.ndarray, variances: np.ndarray, counting: bool) -> tuple[np.ndarray, np.ndarray]:
        """The Newton step and, if `counting`, how far the labels determine each coefficient."""
        rows, gram = self._whitened(variances)
        rounding = np.finfo(gram.dtype).resolution * gram.diagonal()
        gram = gram.astype(np.float64)
        gram[np.diag_indices_from(gram)] += rounding + np.float64(1)
        root = scipy.linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
        gradient = gradient * np.sqrt(variances)
        if self._wide:
            step = gradient - scipy.linalg.cho_solve((root, True), rows @ gradient, check_finite=False) @ rows
        else:
            step = scipy.linalg.cho_solve((root, True), gradient, check_finite=False)
        determined = np.zeros(len(step))
        if counting:
            inverse = scipy.linalg.lapack.strtri(root, lower=1)[0]
            parts = inverse @ rows if self._wide else inverse
            squares = np.einsum("rc,rc->c", parts, parts)
            determined = squares if self._wide else 1 - squares
        return step * np.sqrt(variances), determined

    def narrowed(self, variances: np.ndarray, rank: int) -> np.ndarray:
        """[column, direction]: a matrix N such that the posterior covariance is about diag(variances) - N @ N.T."""
        rows, gram = self._whitened(variances)
        strongest = (max(len(gram) - rank, 0), len(gram) - 1)
        strength, directions = scipy.linalg.eigh(gram, subset_by_index=strongest, check_finite=False)
        strength = np.maximum(strength, 0)
        scaled = rows.T @ directions if self._wide else directions * np.sqrt(strength)
        return scaled / np.sqrt(1 + strength) * np.sqrt(variances)[:, None]

    def _whitened(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In units where the prior is 1: the rows (if wide), and the smaller of their two Gram matrices."""
        spread = np.sqrt(variances, dtype=self._matrix.dtype)
        scaled = self._matrix * spread
        return scaled, scaled @ scaled.T if self._wide else scaled * spread[:, None]
