"""Compares `sk.learn` with statsmodels and XGBoost, and rewrites those tables in docs/learning.md.

python -m benchmarks.learning [regression] [boosting]
"""

import sys
from typing import Any

import pandas as pd
import statsmodels.api as sm
import xgboost
from sklearn.metrics import roc_auc_score

import spu_kernels as sk
from benchmarks.boosting import ROWS, sample
from benchmarks.customers import FEATURES, TYPES, customers, expanded, imputed
from benchmarks.pages import rewrite


def _fit(mpc: Any, model: Any, frame: pd.DataFrame, target: str, features: list[str], types: Any) -> str:
    """Its rounds and gigabytes, as cells."""
    table = mpc.table("alice", lambda: frame, types=types)
    before = mpc.traffic
    model.fit(table, target, features)
    traffic = mpc.traffic - before
    return f"{traffic.rounds:,} | {traffic.bytes / 1e9:.2f}"


def regression() -> list[str]:
    lines = ["| Rows | Coefficients, relative | Coefficients, absolute | Standard errors | Rounds | GB |"]
    lines.append("|--:|--:|--:|--:|--:|--:|")
    for rows in (2000, 200_000):
        frame, model = customers(rows), sk.learn.LogisticRegression()
        with sk.simulate(check=False) as mpc:
            cost = _fit(mpc, model, frame, "claimed", FEATURES, TYPES)
            ours = mpc.reveal(model.summary()).dropna(subset="standard_error")
        theirs = sm.Logit(frame.claimed, imputed(frame, FEATURES).assign(intercept=1)).fit(disp=0)
        gaps = abs(ours.coefficient.to_numpy() - theirs.params)
        errors = abs(ours.standard_error.to_numpy() / theirs.bse - 1)
        relative = max(gaps / abs(theirs.params))
        lines.append(f"| {rows:,} | {relative:.0e} | {max(gaps):.0e} | {max(errors):.2%} | {cost} |")
        print(lines[-1], file=sys.stderr, flush=True)
    return lines


def boosting() -> list[str]:
    lines = ["| Data | `sk.learn` | XGBoost | XGBoost with its 256 bins | Rounds | GB |"]
    lines.append("|---|--:|--:|--:|--:|--:|")
    cases: dict[str, Any] = {
        "Customers": (customers(ROWS), customers(ROWS, seed=1), "claimed", FEATURES, TYPES),
        "20 numbers": (sample(0), sample(1), "y", list(sample(0).columns[:-1]), {}),
    }
    for name, (train, test, target, features, types) in cases.items():
        model = sk.learn.GradientBoostingClassifier()
        with sk.simulate(check=False) as mpc:
            cost = _fit(mpc, model, train, target, features, types)
            scores = [mpc.reveal(model.predict_proba(mpc.table("bob", lambda x=test: x, types=types)))]
        for bins in (model.max_bin, 256):
            theirs = xgboost.XGBClassifier(n_estimators=model.n_estimators, max_depth=model.max_depth)
            theirs.set_params(max_bin=bins, n_jobs=1).fit(expanded(train, features, False), train[target])
            scores.append(theirs.predict_proba(expanded(test, features, False))[:, 1])
        areas = " | ".join(f"{roc_auc_score(test[target], x):.4f}" for x in scores)
        lines.append(f"| {name} | {areas} | {cost} |")
        print(lines[-1], file=sys.stderr, flush=True)
    return lines


if __name__ == "__main__":
    for section in (regression, boosting):
        if section.__name__ in (sys.argv[1:] or [section.__name__]):
            rewrite("learning.md", section.__name__, section())
