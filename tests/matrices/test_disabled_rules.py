import numpy as np
import pytest

import forerun as fr
from forerun.run import computing

RULES = {
    *("choose_columns_in_table", "filter_rows_in_table", "aggregate_rows_in_sql", "sum_columns_in_one_pass"),
    *("reorder_products", "compute_once_outside_loop", "multiply_on_join_inputs"),
}
FACTS = "SELECT i % 4 AS k, sin(i) AS a, cos(i) AS b FROM range(12) AS t(i)"
KINDS = "SELECT k, k / 8 AS c FROM range(4) AS t(k)"


def program(x, iterate):
    y, most = x[x[:, 0] > 0][:, ::2], x.sum(axis=1).max()
    return iterate(lambda w: np.tanh(y @ y.T @ np.tanh(y @ w)) @ y - y.mean(axis=0), np.ones(2), times=1) + most


@pytest.mark.parametrize("disabled", [[], *([rule] for rule in sorted(RULES))], ids=str)
def test_a_disabled_rule_alone_is_left_out(disabled, script, monkeypatch):
    plans, plan = [], computing.plan
    monkeypatch.setattr(computing, "plan", lambda *args, **named: plans.append(plan(*args, **named)) or plans[-1])
    script(disable=disabled, cost_noise=0)
    facts, kinds = fr.collect(fr.sql(FACTS), fr.sql(KINDS))
    found = program(facts.join(kinds, on="k").to_matrix(["a", "b", "c"]), fr.iterate).to_numpy()
    at = np.arange(12)
    cells = np.column_stack([np.sin(at), np.cos(at), at % 4 / 8])
    np.testing.assert_allclose(found, program(cells, lambda step, start, times: step(start)))
    fired = {use.rule for use in plans[-1].rewrite_uses()} & RULES
    # Sums take one pass only once the mask has become a filter.
    assert fired == RULES - {*disabled, *["sum_columns_in_one_pass"] * ("filter_rows_in_table" in disabled)}
