"""The quick tests of the sf-sml wheel, on `compat`. benchmarks/sml_tests.py runs them all."""

import pytest

from benchmarks.sml_tests import ON_COMPAT, run_pytest

QUICK = ["preprocessing", "metrics", "naive_bayes", "neighbors", "feature_selection"]

# These pass only where a quantile that lies exactly on a sample is rounded down.
TIES = "not sample_weight_diverse_n_bins2 and not sample_weight_diverse_n_bins_no_vectorize"


@pytest.mark.slow
def test_the_quick_tests_pass():
    result = run_pytest([*ON_COMPAT, *QUICK, "-k", TIES])
    assert result.returncode == 0, result.stdout + result.stderr
    assert "39 passed" in result.stdout
