"""Sessions that no `with` block holds, and how values show themselves."""

import xml.etree.ElementTree as xml

import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from tests.deploy.parties import in_threads, new_cluster


def test_close_ends_a_real_session_and_may_be_repeated():
    cluster = new_cluster()

    def play(name):
        mpc = sk.connect(cluster, name)
        x = mpc.input("alice", lambda: 5)
        result = mpc.reveal(x)
        mpc.close()
        mpc.close()
        with pytest.raises(sk.PartyError, match="the session has ended"):
            mpc.reveal(x)
        return int(result), repr(mpc)

    assert in_threads(play) == [(5, f"Session('alice', 'bob', 'carol'; as {x!r})") for x in cluster.names]


def test_values_show_their_types_as_text_and_send_nothing():
    name = "<script>alert(1)</script> & $x$"
    mpc = sk.simulate()
    table = mpc.table("bob", lambda: pd.DataFrame({name: [73519], "a\nb": ["hidden"]}))
    array, before = mpc.input("bob", lambda: np.int32([[73519, 2]])), mpc.traffic
    cells = [x.text for x in xml.fromstring(table._repr_html_()).iter("code")]
    assert cells == [name, "'a\\nb'", "int64", "text[8]"]
    assert xml.fromstring(array._repr_html_()).find("code").text == "int32[1, 2]"
    assert repr(table) == f"Table({name}: int64, 'a\\nb': text[8]; at most 1 rows)"
    assert not hasattr(table, "_ipython_canary_method_should_not_exist_")  # or IPython would ignore the HTML
    assert (repr(mpc), mpc.traffic) == ("Session('alice', 'bob', 'carol'; simulated)", before)
