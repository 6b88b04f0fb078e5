import numpy as np
from oracles import gaussian
from scipy.linalg import block_diag, toeplitz

from sgm_jax import dtrace_loss, fit_covariance, sgm, tune_group_penalties


def test_group_penalties_beat_the_best_single_one_on_a_test_sample():
    dense = toeplitz(np.r_[1, 0.4, 0.3, 0.2, 0.1, np.zeros(15)])
    truth, groups, gains = block_diag(dense, np.eye(30)), np.repeat([0, 1], [20, 30]), []
    for seed in range(3):
        cov, validation, test = (
            np.cov(gaussian(truth, n, [seed, part]).T) for part, n in enumerate((400, 400, 20_000))
        )
        start = fit_covariance(cov, 400, validation=validation)
        tuned = tune_group_penalties(cov, 400, validation, groups, start.lam0, start.lam1)
        assert tuned.solution.converged and tuned.lam1[0, 0] < tuned.lam1[1, 1]
        # The rival is chosen on the test sample itself.
        singles = (sgm(cov, 400, start.lam0, lam) for lam in start.lam1 * np.geomspace(0.1, 10, 21))
        best = min(dtrace_loss(single.precision, test) for single in singles)
        gains.append(best - dtrace_loss(tuned.solution.precision, test))
    assert min(gains) > 0
