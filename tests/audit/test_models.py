"""A plan for a fit holds for other numbers of rows, and for no other model."""

import pytest

import spu_kernels as sk
from tests.audit.jobs import approved, review

SCRIPT = {
    "inputs": 't = mpc.table("alice", lambda: pd.DataFrame({"x": np.arange(rows) % 7, '
    '"y": np.arange(rows) % 3 > 0}), types={"x": "float32", "y": "bool"})\n',
    "options": "check=False",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "changed"),
    [
        ("GradientBoostingClassifier(n_estimators=3, max_depth=1, max_bin=2{})", ", learning_rate=1"),
        ("LogisticRegression(max_iter=5{})", ", C=1"),
    ],
)
@pytest.mark.one_in(2)
def test_a_fit_is_approved_for_any_number_of_rows(model, changed, capsys):
    job = f'print(len(mpc.reveal(sk.learn.{model}.fit(t, "y").summary())), "rows")'
    review(job.format(""), **SCRIPT)
    approved(job.format(""), rows=50, **SCRIPT)
    assert capsys.readouterr().out.split()[-2:] in (["9", "rows"], ["2", "rows"])
    with pytest.raises(sk.ApprovalError):
        approved(job.format(changed), rows=50, **SCRIPT)
