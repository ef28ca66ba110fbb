"""Calibrate a student's probabilities by Platt scaling with the slope fixed at 1."""

import numpy as np

from nkd._utils.arrays import Array, Logits

BISECTION_STEPS = 40


def fit_probability_offset(logits: Logits, is_attack: Array) -> float:
    """Return the offset to add to the attack `logits` that minimises the log loss of the attack probability.

    At that minimum, the mean probability equals the fraction of `is_attack`. Exchanging the two classes negates the
    offset, so it does not depend on which is coded as 0. It is 0 if the rows lack a class.
    """
    if is_attack.all() or not is_attack.any():
        return 0.0
    log_odds = np.logaddexp.reduce(logits[:, 1:].astype(np.float64), axis=1) - logits[:, 0]
    attack_log_odds, normal_log_odds = log_odds[is_attack], log_odds[~is_attack]
    high = np.abs(log_odds).max() + np.log(len(log_odds))
    low = -high
    for _ in range(BISECTION_STEPS):
        offset = (low + high) / 2
        attack_error = _compute_log_total_error(attack_log_odds + offset)
        normal_error = _compute_log_total_error(-(normal_log_odds + offset))
        low, high = (offset, high) if attack_error > normal_error else (low, offset)
    return float(offset)


def _compute_log_total_error(margins: Array) -> float:
    """Return log Σ 1 / (1 + exp(margin)), the summed probability of the wrong class, without underflow to log 0."""
    shift = max(float(margins.min()), 0.0)
    with np.errstate(over="ignore", under="ignore"):
        return float(np.log((1 / (np.exp(-shift) + np.exp(margins - shift))).sum()) - shift)
