"""What it costs to serve estimators at their default settings, by counting.

`python -m benchmarks.models` rewrites that part of the docs.
"""

import tempfile
from pathlib import Path
from typing import Any

import jax
import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import datasets, ensemble, svm

import spu_kernels as sk
from benchmarks.pages import rewrite

ROWS, COLUMNS = 5000, 20


def _exported(estimator: Any, x: np.ndarray) -> tuple[Any, str]:
    """Its model, and its size in words."""
    if isinstance(estimator, lightgbm.LGBMClassifier):
        model = onnxmltools.convert_lightgbm(
            estimator, initial_types=[("x", FloatTensorType([None, COLUMNS]))]
        )
        nodes = estimator.booster_.trees_to_dataframe()
        leaves, depth = nodes["split_feature"].isna().sum(), nodes["node_depth"].max() - 1
    else:
        model = skl2onnx.to_onnx(estimator, x[:1], target_opset={"": 18, "ai.onnx.ml": 3})
        if isinstance(estimator, svm.SVC):
            return model, f"{len(estimator.support_):,} support vectors"
        trees = estimator.estimators_
        leaves, depth = sum(each.get_n_leaves() for each in trees), max(each.get_depth() for each in trees)
    return model, f"{leaves:,} leaves, depth {depth}"


def _line(estimator: Any, x: np.ndarray, y: np.ndarray) -> str:
    model, size = _exported(estimator.fit(x, y), x)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        function, weights = sk.onnx.load(path)
    one, many = (sk.cost(function, weights, jax.ShapeDtypeStruct((n, COLUMNS), np.float32)) for n in (1, 100))
    cells = (f"{cost.rounds} | {cost.bytes / 1e6:,.1f}" for cost in (one, many))
    return f"| `{type(estimator).__name__}()` | {size} | {' | '.join(cells)} |"


def main() -> None:
    x, y = datasets.make_classification(ROWS, COLUMNS, n_informative=10, random_state=0)
    estimators = [
        lightgbm.LGBMClassifier(verbose=-1, n_jobs=1),
        ensemble.RandomForestClassifier(random_state=0),
        ensemble.IsolationForest(random_state=0),
        svm.SVC(),
    ]
    head = [
        "| Estimator | Size | Rounds, 1 row | MB | Rounds, 100 rows | MB |",
        "|---|---|--:|--:|--:|--:|",
    ]
    rewrite("onnx.md", "costs", [*head, *(_line(each, x.astype(np.float32), y) for each in estimators)])


if __name__ == "__main__":
    main()
