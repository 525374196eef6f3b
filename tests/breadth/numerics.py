"""Differences, sample moments and dense inverses."""

import time

import numpy as np


def slopes(function, w, moving, step=1e-5):
    """Return central differences along the coordinates `moving`, on a new second-last axis."""
    moves = step * np.eye(w.shape[-1])[moving]
    return (function(w[..., None, :] + moves) - function(w[..., None, :] - moves)) / (2 * step)


def curvature(function, w, moving, step=1e-4):
    """Return minus the Hessian at each row of `w`."""
    moves = step * np.eye(w.shape[-1])[moving]
    i, j = np.triu_indices(len(moves), 1)
    moves, w = np.concatenate([moves, moves[i] + moves[j]]), w[..., None, :]
    bend = (2 * function(w) - function(w + moves) - function(w - moves)) / step**2
    own, pairs = np.split(bend, [len(moving)], axis=-1)
    matrix = own[..., None] * np.eye(len(moving))
    matrix[..., i, j] = matrix[..., j, i] = (pairs - own[..., i] - own[..., j]) / 2
    return matrix


def mean_and_error(x):
    return x.mean(0), x.std(0, ddof=1) / np.sqrt(len(x))


def second_moments(a, b):
    """Return the symmetrised mean of a bᵀ over rows, and a bound on its standard error."""
    mean, square = a.T @ b / len(a), (a * a).T @ (b * b) / len(a)
    error = np.sqrt(np.maximum(square - mean**2, 0) / len(a))
    return (mean + mean.T) / 2, (error + error.T) / 2


def repeated(job, most, seconds, least=0):
    """Collect `job(i)` until there are `most` results, or `least` and the time is up.

    None is skipped.
    """
    found, end = [], time.process_time() + seconds
    for i in range(1000 * most):
        if (result := job(i)) is not None:
            found.append(result)
        if len(found) == most or (len(found) >= least and time.process_time() > end):
            break
    return found


def inverse_form(matrix, rows, tolerance=1e-9):
    """Return each row's quadratic form in the inverse, densely: inf outside the matrix's range."""
    scale = np.where(np.diag(matrix) > 0, np.diag(matrix), 1) ** -0.5
    values, vectors = np.linalg.eigh(matrix * scale * scale[:, None])
    parts, seen = ((rows * scale) @ vectors) ** 2, values > tolerance
    hidden = parts[:, ~seen].sum(1) > 1e-10 * parts.sum(1)
    return np.where(hidden, np.inf, parts[:, seen] @ (1 / values[seen]))
