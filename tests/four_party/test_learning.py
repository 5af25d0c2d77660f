"""Models among four parties."""

import numpy as np
import pytest
import statsmodels.api as sm

import spu_kernels as sk
from tests.learn.support import assert_estimates, shared, small


@pytest.fixture
def mpc():
    with sk.simulate(protocol="four_party", check=False) as session:
        yield session


@pytest.mark.slow
def test_a_linear_regression_is_statsmodels(mpc):
    frame = small()
    summary = mpc.reveal(sk.learn.LinearRegression().fit(shared(mpc, frame), "y").summary())
    x = sm.add_constant(frame[["a", "b"]].astype(float), prepend=False)
    assert_estimates(summary, sm.OLS(frame.y, x).fit())


@pytest.mark.thorough
def test_a_logistic_regression_is_statsmodels(mpc):
    frame = small()
    summary = mpc.reveal(sk.learn.LogisticRegression().fit(shared(mpc, frame), "y").summary())
    x = sm.add_constant(frame[["a", "b"]].astype(float), prepend=False)
    assert_estimates(summary, sm.Logit(frame.y, x).fit(disp=False))


@pytest.mark.thorough
def test_boosting_grows_the_trees_that_three_parties_do(mpc):
    def margins(session):
        table = shared(session, small())
        model = sk.learn.GradientBoostingClassifier(n_estimators=2, max_depth=2, max_bin=4).fit(table, "y")
        return session.reveal(model.decision_function(table))

    with sk.simulate(check=False) as three:
        np.testing.assert_allclose(margins(mpc), margins(three), atol=1e-3)
