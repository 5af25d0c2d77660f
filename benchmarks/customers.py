"""Made-up tables in real units, with gaps; and the matrices that the references take."""

import numpy as np
import pandas as pd
from scipy.special import expit

REGIONS = ["east", "north", "south", "west"]
TYPES = {"region": REGIONS, "premium": "decimal[2]"}


def customers(rows, seed=0, base=-1.0):
    """Ten numbers and four regions, which with an intercept make 14 coefficients."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows),
            "income": random.lognormal(10.8, 0.7, rows),
            "region": random.choice(REGIONS, rows, p=[0.3, 0.5, 0.17, 0.03]),
            "premium": random.gamma(4, 300, rows).round(2),
            "rate": random.normal(3e-3, 1e-3, rows).astype(np.float32),
            "year": random.integers(2015, 2025, rows),
            "claims": random.poisson(0.4, rows),
            "owner": random.random(rows) < 0.4,
            "balance": random.standard_t(4, rows) * 1e6,
            "seconds": random.uniform(1.6e9, 1.7e9, rows),
        }
    )
    frame["debt"] = frame.income * random.uniform(0.4, 0.6, rows)
    margin = (
        base
        + (frame.age - 50) / 30
        - (frame.income - 6e4) / 5e4
        + frame.region.map(dict(zip(REGIONS, [0, 0.3, -0.4, 0.8])))
        + (frame.premium - 1200) / 2000
        + (frame.rate - 3e-3) * 300
        + (frame.year - 2020) / 10
        + frame.claims / 2
        - frame.owner / 2
        + frame.balance / 5e6
    )
    frame["claimed"] = random.random(rows) < expit(margin)
    frame["cost"] = 5000 + 800 * margin + 900 * (frame.age < 25) + random.normal(0, 500, rows)
    for name in ("age", "income", "region", "premium"):
        frame[name] = frame[name].mask(random.random(rows) < 0.05)
    return frame


FEATURES = list(customers(1).columns[:-2])


def expanded(frame, features, drop_first=True):
    """A flag for each category, and NaN in all of them for a missing one."""
    blocks = []
    for name in features:
        if pd.api.types.is_numeric_dtype(frame[name]):
            blocks.append(frame[[name]].astype(float))
        else:
            blocks.append(
                pd.get_dummies(frame[name], drop_first=drop_first, dtype=float).mask(frame[name].isna())
            )
    return pd.concat(blocks, axis=1)


def imputed(frame, features, drop_first=True):
    matrix = expanded(frame, features, drop_first)
    return matrix.fillna(matrix.mean())
