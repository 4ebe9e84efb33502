"""Files come and go under matrix steps."""

import random

import duckdb
import numpy as np
import pytest
from extent import seeds

from forerun.run.options import Options
from forerun.run.runner import run

SEEDS = seeds(0)
LINES = {
    "scores": "np.tanh(x @ np.array([[1, 0], [2, 1], [3, -1]]))",
    "weighted": "np.tanh(x @ w)[:, None]",
    "chosen": "np.exp(x)[x[:, 0] > 0]",
    "standard": "(x - x.mean(axis=0)) / (1 + x.std(axis=0))",
    "spread": "np.cov(x, rowvar=False)",
    "means": "np.nanmean(x, axis=0)[:, None]",
    "looped": "iterate(lambda v: np.tanh(x @ v) @ x / 99, w, times=1)[:, None]",
}
STEP = """
@fr.step
def {name}(facts: fr.Table, kinds: fr.Table, weights: fr.Table) -> fr.Table:
    x = facts.join(kinds, on="k", how="{how}").to_matrix(["a", "b", "c"], key="id")
    w = weights.to_matrix("w", key="at")[:, 0]
    return ({line}).to_table().with_columns(row='"row"::VARCHAR').filter("row != '3'")
"""


def rows_of(source, number, draw):
    size, by = draw.choice([0, 5, 30]), draw.random()
    return {
        "facts": f"SELECT {100 * number} + i AS id, nullif(i % 7, 6) AS k, sin(i + {by}) AS a FROM range({size}) t(i)",
        "kinds": f"SELECT i AS k, cos(i + {by}) AS b, sin(3 * i) AS c FROM range({draw.choice([4, 6])}) t(i)",
        "weights": f'SELECT i AS "at", i - {by}::DOUBLE AS w FROM range(3) t(i)',
    }[source]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_outputs_follow_their_sources(seed, landing):
    draw, folder = random.Random(seed), landing.folder
    how, lines = draw.choice(["inner", "inner", "left"]), dict(draw.sample(list(LINES.items()), 3))
    steps = "".join(STEP.format(name=name, how=how, line=line) for name, line in lines.items())
    folder.write("steps/code.py", f"import numpy as np\nimport forerun as fr\nfrom forerun import iterate\n{steps}")
    for source in ("facts", "kinds", "weights"):
        landing.put(f"{source}/0", rows_of(source, 0, draw))
    for number in range(1, 7):
        report = run(folder.root, Options(incremental=True, cost_noise=draw.choice([None, number])))
        assert (report.errors, report.fallbacks) == ([], [])
        facts, kinds, weights = landing.sources.values()
        joined = duckdb.sql(f"SELECT id, a, b, c FROM ({facts}) {how} JOIN ({kinds}) USING (k)")
        cells = np.array(joined.fetchall(), float).reshape(-1, 4)
        names = {"np": np, "iterate": lambda step, start, times: step(start)}
        names["w"] = np.ravel(duckdb.sql(f'SELECT w FROM ({weights}) ORDER BY "at"').fetchall())
        for name, line in lines.items():
            wanted = eval(line, {**names, "x": cells[:, 1:]})
            ids = cells[cells[:, 1] > 0 if name == "chosen" else slice(None), 0].astype(int).astype(str)
            labels = {"spread": "abc", "means": "abc", "looped": "012"}.get(name, ids)
            wanted = {label: row for label, row in zip(labels, wanted, strict=True) if label != "3"}
            found = folder.rows(name)
            assert [row[0] for row in found] == sorted(wanted), name
            np.testing.assert_allclose([row[1:] for row in found], [wanted[row[0]] for row in found], atol=1e-9)
        source = draw.choice(["facts", "facts", "facts", "kinds", "weights"])
        file = draw.choice([0, number, number]) * (source == "facts")
        landing.put(f"{source}/{file}", rows_of(source, file, draw))
