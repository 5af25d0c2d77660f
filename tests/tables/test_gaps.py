"""Within a run, an absent row or a missing cell never counts as 0 unasked."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from spu_kernels.versions import enable_x64
from tests.tables.frames import cells, share

slow = pytest.mark.slow
FRAME = pd.DataFrame(
    {
        "age": [30, 50, 12, 9, 41, 39],
        "kids": pd.array([1, None, 0, 7, 2, 3], "Int64"),
        "pay": [52000.5, 81000.25, 1.0, np.nan, 40000.75, 125000.0],
        "cents": [2_000_000_000, 156_790_130, 5, 5, 2, 1],
        "ok": [True, False, True, True, True, False],
        "name": list("abaaab"),
    }
)
KEPT, NAN = FRAME[FRAME.age > 20], np.nan
ANSWERS = {
    "a sum of integers": (lambda t: t["cents"].sum(), 2_156_790_133),
    "a sum with a gap": (lambda t: t["kids"].sum(), 6),
    "a least integer": (lambda t: t["age"].min(), 30),
    "a largest negative one": (lambda t: (-t["kids"] - 1).max(), -2),
    "the place of the least": (lambda t: t["age"].argmin(), 0),
    "a count": (lambda t: (t["age"] < 40).sum(), 2),
    "a count of the rest": (lambda t: (~(t["pay"] > 60000)).sum(), 2),
    "a count of text": (lambda t: (t["name"] != "a").sum(), 2),
    "a sum where": (lambda t: jnp.where(t["pay"] > 60000, t["pay"], 0).sum(), 206000.25),
    "a mean where": (lambda t: jnp.mean(t["pay"], where=t["age"] > 40), 60500.5),
    "nanmean": (lambda t: jnp.nanmean(t["pay"]), KEPT.pay.mean()),
    "nanmean of integers": (lambda t: jnp.nanmean(t["kids"]), 2),
    "nanstd of integers": (lambda t: jnp.nanstd(t["kids"]), KEPT.kids.std(ddof=0)),
    "nanmedian": (lambda t: jnp.nanmedian(t["age"]), 40),
    "a masked deviation": (lambda t: t["age"].std(where=t.present), KEPT.age.std(ddof=0)),
    "a masked share": (lambda t: (t["kids"] > 1).mean(where=t.present), 0.5),
    "a sum over a count": (lambda t: t["age"].sum() / t.present.sum(), 40),
    "a product with the mask": (lambda t: (t["age"] * t.present) @ jnp.ones(6), 160),
    "weights from the mask": (lambda t: (t.present / t.present.sum()) @ t["pay"], KEPT.pay.mean()),
    "counts by value": (lambda t: jnp.bincount(t["kids"], length=4), [0, 1, 1, 1]),
    "a lookup": (lambda t: jnp.nansum(jnp.arange(1.0, 9)[t["kids"]]), 9),
    "a filled matrix": (lambda t: t.array(["kids", "pay"], fill=-1).sum(0), [3, KEPT.pay.sum() - 2]),
    "a filled vector": (lambda t: t.array("cents", fill=0).sum(), 2_156_790_133),
    "a matrix": (lambda t: jnp.nanmean(t.array(["kids", "pay", "ok"]), 0), [2, KEPT.pay.mean(), 0.5]),
    "a sum of reals over a count": (lambda t: t["pay"].sum() / t.present.sum(), KEPT.pay.mean()),
    "the place of the largest real": (lambda t: (-t["pay"]).argmax(), 4),
    "the least whole part": (lambda t: t["pay"].astype(int).min(), 40000),
    "counts by band": (lambda t: jnp.bincount(jnp.digitize(t["pay"], jnp.array([6e4])), length=2), [2, 2]),
    "a count above nanmean": (lambda t: (t["pay"] - jnp.nanmean(t["pay"]) > 0).sum(), 2),
    "a mean where a column holds": (lambda t: t["pay"].mean(where=t["ok"]), 46000.625),
    "a masked loop": (lambda t: jax.lax.fori_loop(0, 6, lambda i, x: x + t["age"][i] * t.present[i], 0), 160),
    "a masked scan": (
        lambda t: jax.lax.scan(lambda x, row: (x + jnp.where(*row, 0), 0), 0.0, (t.present, t["age"]))[0],
        160,
    ),
    "a count above a mean that is NaN": (lambda t: ((t["age"] > t["age"].mean()) & t.present).sum(), NAN),
    "a mean of integers": (lambda t: t["age"].mean(), NAN),
    "a mean of reals": (lambda t: t["pay"].mean(), NAN),
    "a mean of booleans": (lambda t: t["ok"].mean(), NAN),
    "a mean of a comparison": (lambda t: (t["age"] < 40).mean(), NAN),
    "a mean of a real comparison": (lambda t: 100 * (2 * t["pay"] < 1e5).mean(), NAN),
    "a mean of text's": (lambda t: (t["name"] == "a").mean(), NAN),
    "a mean beside the mask": (lambda t: t["age"].mean() * t.present.sum(), NAN),
    "a mean with a gap that the mask lacks": (lambda t: t["kids"].mean(where=t.present), NAN),
    "a mean with the wrong mask": (lambda t: t["age"].mean(where=t.missing("kids")), NAN),
    "a correlation": (lambda t: jnp.corrcoef(t["age"], t["cents"])[0, 1], NAN),
    "a median": (lambda t: jnp.median(t["age"]), NAN),
    "the first in order": (lambda t: jnp.sort(t["age"])[0], NAN),
    "a loop": (lambda t: jax.lax.scan(lambda least, x: (jnp.minimum(least, x), 0), 99, t["age"])[0], NAN),
}
_QUICK = ("a sum of integers", "nanmean of integers", "a mean of integers", "a mean of a comparison")


@pytest.fixture
def adults(mpc):
    return share(mpc, FRAME)[0].filter(lambda t: t["age"] > 20)


def assert_answer(found, expected):
    np.testing.assert_allclose(found, expected, 0 if np.asarray(found).dtype.kind == "i" else 1e-6)


@pytest.mark.parametrize("name", [pytest.param(x, marks=[slow] * (x not in _QUICK)) for x in ANSWERS])
def test_the_answer_is_pandas_or_nan(mpc, adults, name):
    function, expected = ANSWERS[name]
    assert_answer(mpc.reveal(mpc.run(function, adults)), expected)


@slow
@pytest.mark.parametrize(
    ("x64", "options"),
    [(True, {"ring": 128}), (False, {"numbers": "fixed"}), (False, {"protocol": "two_party"})],
    ids=str,
)
def test_so_it_is_in_other_settings(x64, options):
    names = [*_QUICK, "a masked deviation", "the first in order", "a count of the rest", "a matrix"]
    with enable_x64(x64), sk.simulate(check=False, **options) as mpc:
        adults = share(mpc, FRAME)[0].filter(lambda t: t["age"] > 20)
        found = mpc.reveal(mpc.run(lambda t: [ANSWERS[name][0](t) for name in names], adults))
    for name, value in zip(names, found):
        assert_answer(value, ANSWERS[name][1])


def loss(weights, x, y, mask):
    return jnp.where(mask, (x @ weights - y) ** 2, 0).sum() / mask.sum()


def by_hand(weights, x, y, mask):
    return 2 * x.T @ ((x @ weights - y) * mask.astype(float)) / mask.sum()


def softmax_loss(weights, x, y, mask):
    return -(mask * (jax.nn.log_softmax(x * weights) * jax.nn.one_hot(y * 1, 2)).sum(1)).sum()


def trained(gradient, x, y, mask):
    return jax.lax.fori_loop(0, 3, lambda _, w: w - 0.1 * gradient(w, x, y, mask), jnp.zeros(2))


def features(t):
    return jnp.column_stack([t["age"] / 50, t["pay"] / 1e5])


@slow
@pytest.mark.parametrize(
    "gradient", [jax.grad(loss), by_hand, jax.grad(softmax_loss)], ids=["grad", "by hand", "softmax"]
)
@pytest.mark.parametrize("how", ["present", "missing", "in two runs"])
def test_training_that_masks_its_rows_works(mpc, adults, gradient, how):
    label, kept = ("kids", KEPT.dropna()) if how == "missing" else ("ok", KEPT)
    if how == "in two runs":
        arrays = mpc.run(lambda t: (features(t), t["age"] // 40, t.present), adults)
        found = mpc.run(trained, gradient, *arrays)
        kept, label = kept.assign(old=kept.age // 40), "old"
    else:
        found = mpc.run(
            lambda t: trained(
                gradient, features(t), t[label], t.present if how == "present" else ~t.missing(label)
            ),
            adults,
        )
    columns = {name: kept[name].to_numpy(float) for name in ("age", "pay", label)}
    expected = trained(gradient, features(columns), columns[label], np.ones(len(kept), bool))
    np.testing.assert_allclose(mpc.reveal(found), expected, 1e-5)


def test_gaps_pass_between_runs_and_files(mpc, tmp_path):
    table = share(mpc, FRAME)[0]
    mpc.save(mpc.run(lambda t: t["kids"] * 2, table), tmp_path)
    doubled = mpc.load(tmp_path)
    np.testing.assert_array_equal(mpc.reveal(doubled), [2, NAN, 0, 14, 4, 6])
    np.testing.assert_array_equal(mpc.reveal(table["kids"]), [1, NAN, 0, 7, 2, 3])
    np.testing.assert_allclose(
        mpc.reveal(mpc.run(lambda x: (x.mean(), jnp.nanmean(x / 2)), doubled)), [NAN, 2.6], 1e-6
    )
    assert cells(mpc.reveal(table.assign(x=doubled).agg(n=("x", "count"), x=("x", "sum")))) == [[5, 26]]
    np.testing.assert_array_equal(mpc.reveal(table.array(["age", "kids"], fill=0))[1], [50, 0])


def test_a_column_that_is_passed_alone_keeps_its_gaps(mpc, adults):
    found = mpc.run(
        lambda x, ok: ((~(x > 6e4)).sum(), (x > 6e4).mean(), (~ok).sum(), ok.mean()),
        adults["pay"],
        adults["ok"],
    )
    np.testing.assert_array_equal(mpc.reveal(found), [2, NAN, 2, NAN])


@slow
def test_a_function_of_a_row_may_close_over_any_statistic(mpc, adults):
    def function(t):
        total, none = t["cents"].sum(), t.filter(lambda t: t["age"] > 99)["age"].max()
        t = t.assign(share=lambda t: t["cents"] / total, rest=lambda t: t["age"] - none)
        return t.fillna({"kids": none}).filter(lambda t: t["age"] == 50)[["share", "rest", "kids"]]

    assert cells(mpc.reveal(mpc.run(function, adults))) == [[156_790_130 / 2_156_790_133, None, None]]


def test_a_product_with_a_column_of_booleans_keeps_nothing_of_the_number(mpc):
    table = share(mpc, pd.DataFrame({"x": [-5.5, 7.25, np.inf], "ok": False, "zero": 0}))[0]
    made = table.assign(y=lambda t: t["x"] * t["ok"], z=lambda t: jnp.minimum(t["x"], 9) * t["zero"])
    for hidden in mpc.reveal([made["y"], made["z"], mpc.run(lambda t: t["x"] * t["ok"], table)]):
        assert not hidden.any() and not np.signbit(hidden).any()


def test_a_gap_does_not_enter_fixed_point(mpc, adults):
    with pytest.raises(sk.ConfigError, match="no room for NaN"):
        mpc.run(lambda t: sk.fixed(t["pay"]).mean(), adults)


def test_a_gap_where_jax_needs_an_integer_shows_the_remedy(mpc):
    with pytest.raises(sk.ConfigError, match=r"is missing.*t\.array\('age', fill=0\)"):
        mpc.run(lambda t: jax.lax.map(lambda row: row["kids"], t), share(mpc, FRAME)[0])


def test_a_function_of_a_row_makes_no_zero_of_a_gap(mpc):
    table = share(mpc, FRAME)[0].assign(
        ratio=lambda t: t["age"] // t["kids"],
        rest=lambda t: t["age"] % t["kids"],
        mean=lambda t: jnp.nanmean(t.array(["kids", "pay"]), 1),
    )
    np.testing.assert_array_equal(mpc.reveal(table["ratio"]), [30, NAN, NAN, 1, 20, 13])
    np.testing.assert_array_equal(mpc.reveal(table["rest"]), [0, NAN, NAN, 2, 1, 0])
    np.testing.assert_array_equal(
        mpc.reveal(table["mean"]), FRAME[["kids", "pay"]].astype(float).mean(axis=1)
    )
    with pytest.raises(sk.UnsupportedError, match="each row alone"):
        table.assign(x=lambda t: t["kids"][np.arange(6)[::-1]])
