import numpy as np
import pandas as pd
from scipy.special import expit

ROWS = 200


def small(seed=0, **changes):
    """Every such frame has the same types, so that the tests compile each program once."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, ROWS))
    frame = pd.DataFrame({"a": 5e4 + 2e4 * a, "b": b / 1000, "y": random.random(ROWS) < expit(a - b)})
    return frame.assign(**changes).astype(np.float32)


def shared(mpc, frame, **types):
    return mpc.table("alice", lambda: frame, types=types or dict.fromkeys(frame.columns, "float32"))


def assert_estimates(summary, reference):
    """Against a result of statsmodels, whose constant comes last."""
    fitted = summary.dropna(subset="standard_error")
    np.testing.assert_allclose(fitted.coefficient, reference.params, rtol=1e-3)
    np.testing.assert_allclose(fitted.standard_error, reference.bse, rtol=1e-2)
