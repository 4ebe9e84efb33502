"""Columns whose mean is a billion times their spread. The oracle takes the mean off before it rounds anything."""

import duckdb
import numpy as np
import pytest

import forerun as fr

FACTS = "SELECT i, i % 40 AS k, 1e9 + sin(i) AS a, (sin(i) + cos(i % 40) > 0)::DOUBLE AS y FROM range({}, {}) AS t(i)"
KINDS = "SELECT k, 1e9 + cos(k) AS b, 1e9 + sin(3 * k) AS c FROM range(40) AS t(k)"
COVARIANCE = """
import numpy as np
import forerun as fr

@fr.step
def spread(facts: fr.Table, kinds: fr.Table) -> fr.Table:
    return np.cov(facts.join(kinds, on="k").to_matrix(["a", "b", "c"]), rowvar=False).to_table()
"""


def exact(start, stop):
    """Less 1e9, which subtracts exactly."""
    rows = f"SELECT a - 1e9, b - 1e9, c - 1e9, y FROM ({FACTS.format(start, stop)}) JOIN ({KINDS}) USING (k)"
    cells = np.array(list(duckdb.sql(rows).fetchnumpy().values())).T
    return cells[:, :3], cells[:, 3]


def descent(x, y, iterate):
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    return iterate(lambda w: w - z.T @ (1 / (1 + np.exp(-(z @ w))) - y) / z.shape[0], np.zeros(3), times=2)


@pytest.mark.parametrize("noise", [None, 1], ids=["joined", "looked up"])
def test_a_covariance_and_a_standardised_descent_keep_their_digits(noise, script):
    fallbacks = script(chunk_rows=500, cost_noise=noise)
    joined = fr.sql(FACTS.format(0, 3000)).join(fr.sql(KINDS), on="k")
    x, y, (cells, labels) = joined.to_matrix(["a", "b", "c"]), joined.to_matrix("y")[:, 0], exact(0, 3000)
    np.testing.assert_allclose(np.cov(x, rowvar=False), np.cov(cells, rowvar=False), atol=1e-12)
    np.testing.assert_allclose(x.var(axis=0), cells.var(axis=0), atol=1e-12)
    wanted = descent(cells, labels, lambda step, start, times: step(step(start)))
    np.testing.assert_allclose(descent(x, y, fr.iterate), wanted, atol=1e-7)
    assert not fallbacks


class Spread:
    def __init__(self, landing):
        self.landing = landing.put("kinds/1", KINDS)
        landing.folder.write("steps/spread.py", COVARIANCE)

    def how(self, start, stop, **options):
        """How the covariance of those facts was brought up to date, once it is known to be right."""
        report = self.landing.folder.project.run(**options)
        found = [row[1:] for row in self.landing.folder.rows("spread")]
        np.testing.assert_allclose(found, np.cov(exact(start, stop)[0], rowvar=False), atol=1e-12)
        assert report.fallbacks == []
        return report.outputs[0].how


def test_a_new_file_is_added_to_a_covariance_and_a_deleted_one_is_not_subtracted(landing):
    spread = Spread(landing.put("facts/1", FACTS.format(0, 300)))
    assert spread.how(0, 300, incremental=True) == "full"
    landing.put("facts/2", FACTS.format(300, 1000))
    assert spread.how(0, 1000, incremental=True) == "incremental"
    landing.remove("facts/1")
    assert spread.how(300, 1000, incremental=True) == "full"
    landing.put("facts/3", FACTS.format(1000, 1001))
    assert spread.how(300, 1001, incremental=True) == "incremental"


def test_a_large_covariance_is_maintained_without_being_asked(landing):
    spread = Spread(landing.put("facts/1", FACTS.format(0, 250_000)))
    assert spread.how(0, 250_000) == "full"
    landing.put("facts/2", FACTS.format(250_000, 251_000))
    assert spread.how(0, 251_000) == "incremental"
