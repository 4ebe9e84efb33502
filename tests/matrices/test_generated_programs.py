"""Generated programs give what NumPy gives on plain DuckDB's join."""

import random
import re
import warnings

import duckdb
import numpy as np
import pytest
from extent import seeds

import forerun as fr

SEEDS = seeds(*range(12), long=60)
COLUMNS = ["f0", "f1", "d0", "d1", "d2", "e0", "e1", "f0 + d0", "coalesce(d1, 1)", "e0 > 0"]

# A and B are matrices with the table's rows, and V is one of their columns. S is small, and R a row. {w} is A's width.
ROW_BY_ROW = [
    *("A + B", "A * B", "A - V[:, None]", "2 - A", "-A / 4", "A ** 2", "np.tanh(A)", "abs(A)", "A * {row}", "A - R"),
    *("np.maximum(A, 0.5)", "np.minimum(A, B)", "np.where(A > 0.31, A, B)", "fill(A, 0.5)", "np.clip(A, -1, 1)"),
    *("(A > 0.31) * 1.0", "((A < 1.13) & ~(B > 0.31)) * A", "np.isnan(A) + 0.0", "A / (abs(B) + 1)", "A @ {weights}"),
    *("A[:, ::-1]", "A[:, [0, -1, 0]]", "A[:, -1:]", "np.hstack([A, B])", "np.column_stack([np.ones_like(V), A])"),
    *("A.sum(axis=1, keepdims=True)", "A.max(axis=1)[:, None]", "A.mean(axis=1)[:, None] * A", "A.std(1)[:, None]"),
    *("A - A.mean(axis=0)", "(A - A.mean(axis=0)) / (A.std(axis=0) + 1)", "A - np.nanmean(A, axis=0)", "A @ S"),
    *("(A.T * V).T", "({weights}.T @ A.T).T", "(A > 0.31).any(axis=1)[:, None] * A", "A / A.shape[0]"),
    *("A[V > 0.31]", "A[V > 0.31] * B[V > 0.31]", "A[~np.isnan(A).any(axis=1)]", "A[V > np.nanmean(V) + 0.013]"),
    *("A[np.tanh(V) < 0.31]", "A[:, np.nansum(A, axis=0) > -99]", "np.nan_to_num(A, posinf=1, neginf=-1)"),
    *("1 / (A > 0.31)", "A[(A > 0.31).max(axis=1)]", "A[V > 0.31][:, :1] + 1", "A * np.isnan(V)[:, None]"),
    "iterate(lambda m: np.tanh(m + B), A, times=2)",
]
SUMS = [
    *("A.T @ A", "A.T @ B", "A.sum(axis=0)", "A.mean(axis=0)", "A.var(axis=0, ddof=1)", "A.max(axis=0)", "V @ A"),
    *("np.cov(A, rowvar=False)", "np.nanmean(A, axis=0)", "np.nanvar(A, axis=0)", "np.median(A, axis=0)", "A.sum()"),
    *("A.T @ (A @ {weights})", "{weights}.T @ A.T @ A @ {weights}", "(A * B).sum(axis=0)", "np.linalg.norm(A)"),
    *("A.T.sum(axis=1)", "(A > 0.31).sum(axis=0)", "A[V > 0.31].mean(axis=0)", "S @ S.T + 1", "S[:, ::-1] * 2"),
    "np.linalg.solve(fill(A).T @ fill(A) + np.eye({w}), fill(A).T @ fill(V))",
    "np.linalg.eigh(fill(A).T @ fill(A))[0]",
    "(lambda u, s, vh: fill(B).T @ (u * s) @ vh)(*np.linalg.svd(fill(A), full_matrices=False))",
    "iterate(lambda w: w - 0.1 * A.T @ (np.tanh(A @ w) - V) / A.shape[0], np.zeros({w}), times=3)",
    "iterate(lambda w: np.tanh(A.T @ (A @ w) / 999 + S.sum()), {weights}, times=2)",
    "iterate(lambda r: (r + fill(A).mean(axis=0)) / 2, R, times=30, until=lambda a, b: abs(a - b).max() < 0.013)",
    "iterate(lambda a, b: (b, np.tanh(a + (A * b).mean(axis=0))), (R, {row}), times=3)[1]",
    "iterate(lambda r: np.tanh(r + A[A @ r > 0.013].sum(axis=0)), {row}, times=2)",
    "iterate(lambda r: iterate(lambda q: np.tanh(q + (A - r).mean(axis=0)), r, times=2) / 2, R, times=2)",
    "(lambda k: iterate(lambda r: np.tanh(r + k) + r, R, times=2))(iterate(lambda k: k / 2 + V.sum(), 1.0, times=2))",
]
BY_POSITION = [
    *("A[:5]", "A[3:-2:2]", "A[::-1]", "A[1:] - A[:-1]", "A[[0, -1, 2]]", "A[2]", "np.cumsum(A, axis=0)"),
    *("x.argmax(axis=0)", "A - A[0]", "A[:4].T", "np.vstack([A, B])", "A[V > 0.31][:3]", "A[:7].T @ B[-7:]"),
    *("A[2:9].mean(axis=0)", "A.T[:, 1:4] @ B[:3]", "np.sort(A, axis=0) - A", "V[::2]"),
]


def tables(draw):
    """Keys repeat, miss and are NULL on both sides."""
    holes = draw.choice([0, 0, 0.03, 0.2])

    def table(rows, keys, cells):
        def cell():
            return "NULL" if draw.random() < holes else draw.randint(-8, 8) / 4

        values = [
            [at, *(draw.choice(["NULL", *range(7)]) for _ in keys), *(cell() for _ in cells)] for at in range(rows + 1)
        ]
        columns = [f"{name}::INTEGER AS {name}" for name in (f"{cells[0][0]}_id", *keys)]
        columns += [f"{name}::{draw.choice(['DOUBLE', 'DOUBLE', 'DECIMAL(5, 2)'])} AS {name}" for name in cells]
        listed = ", ".join(f"({', '.join(map(str, row))})" for row in values)
        names = ", ".join(column.split()[-1] for column in columns)
        return f"SELECT {', '.join(columns)} FROM (VALUES {listed}) AS t({names}) LIMIT {rows}"

    return {
        "f": table(draw.choice([0, 1, *[20, 45] * 5]), ["dk", "ek"], ["f0", "f1"]),
        "d": table(draw.choice([0, *[6, 11] * 6]), ["dk"], ["d0", "d1", "d2"]),
        "e": table(draw.choice([5, 9]), ["ek"], ["e0", "e1"]),
    }


def iterate(step, state, times, until=lambda old, new: False):
    for _ in range(times):
        old, state = state, step(*state) if isinstance(state, tuple) else step(state)
        if until(old, state):
            break
    return state


class Program:
    """Lines of Python that hold for arrays and for matrices alike. Each is run on arrays as it is drawn."""

    def __init__(self, draw, arrays, forms):
        self.draw, self.forms, self.lines = draw, forms, []
        self.values = {"np": np, "iterate": iterate, "fill": lambda x, value=0: np.where(np.isnan(x), value, x)}
        self.values |= arrays
        self.talls, self.smalls = dict.fromkeys(arrays, "all"), []
        self.has_infinity = False

    def _numbers(self, *shape):
        return f"np.array({np.reshape([self.draw.randint(-4, 4) / 4 for _ in range(np.prod(shape))], shape).tolist()})"

    def _line(self, form):
        """The line, and the rows that A has."""
        draw, values = self.draw, self.values
        a = draw.choice([*self.talls, *list(self.talls)[-1:] * 3])
        alike = [name for name, rows in self.talls.items() if rows == self.talls[a]]
        width = values[a].shape[1]
        names = {
            "A": a,
            "B": draw.choice([name for name in alike if values[name].shape[1] == width]),
            "V": f"{draw.choice(alike)}[:, {draw.choice([0, -1])}]",
            "R": draw.choice([self._numbers(width), *(s for s in self.smalls if values[s].shape == (width,))]),
            "S": draw.choice(
                [self._numbers(width, 2), *(s for s in self.smalls if values[s].shape[-2:-1] == (width,))]
            ),
        }
        form = re.sub(r"\b[ABVRS]\b", lambda found: names[found[0]], form)
        return form.format(w=width, row=self._numbers(width), weights=self._numbers(width, 2)), self.talls[a]

    def grow(self):
        form, name = self.draw.choice(self.forms), f"m{len(self.lines)}"
        line, rows = self._line(form)
        try:
            value = np.asarray(eval(line, self.values), float)
        except (ValueError, IndexError, np.linalg.LinAlgError):
            return
        if abs(value[np.isfinite(value)]).max(initial=0) > 1e6 or (value.ndim == 2 and not 0 < value.shape[1] < 12):
            return
        self.lines.append(f"{name} = {line}")
        self.values[name] = value
        self.has_infinity |= np.isinf(value).any()
        if form in ROW_BY_ROW:
            self.talls[name] = name if re.search(r"A\[[^:]", form) else rows
        elif form in SUMS:
            self.smalls.append(name)


def in_any_order(cells):
    return cells[np.lexsort(np.round(cells + 0.000123, 5).T)]


def cells_of(table, matrix, falling):
    """In the order of their labels, which are names, keys or positions."""
    rows, along = table.to_list(), matrix.as_column.shape[0]
    place = along.names.index if table.schema["row"] == "VARCHAR" else int
    rows.sort(key=lambda row: place(row[0]), reverse=falling and along.key is not None)
    return np.array([row[1:] for row in rows], float).reshape(-1, len(table.columns) - 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_program_equals_numpy(seed, script, tmp_path):
    draw, plain = random.Random(seed), duckdb.connect()
    order, sparse = draw.choice(["key", "sorted", "sorted, with a key", "none"]), draw.random() < 0.2
    noise, as_written = draw.choice([None, seed, seed, seed]), draw.random() < 0.1
    fallbacks = script(chunk_rows=draw.choice([3, 7, 1000]), cost_noise=noise, as_written=as_written)
    sources = tables(draw)
    for name, select in sources.items():
        plain.execute(f"CREATE TABLE {name} AS {select}; COPY {name} TO '{tmp_path / name}.parquet'")
    first, second = draw.choices(["JOIN", "JOIN", "LEFT JOIN"], k=2)
    join = f"""
        SELECT f_id * 10000 + coalesce(d_id, 99) * 100 + coalesce(e_id, 99) AS id, f0, f1, d0, d1, d2, e0, e1
        FROM f {first} d USING (dk) {second} e USING (ek) {draw.choice(["", "", "WHERE f_id % 5 != e_id"])}"""
    table = fr.sql(join, **{name: fr.read(tmp_path / f"{name}.parquet") for name in sources})
    table, key = table.sort("id desc") if "sorted" in order else table, "id" if "key" in order else None
    rows = f"FROM ({join}) ORDER BY id {'DESC' * ('sorted' in order)}"
    arrays, lazy = {}, {"np": np, "iterate": fr.iterate, "fill": lambda x, value=0: x.fill_missing(value)}
    for name, width in (("x", draw.randint(2, 6)), ("y", draw.randint(1, 3))):
        columns = draw.sample(COLUMNS, width)
        arrays[name] = np.array(plain.sql(f"SELECT {', '.join(columns)} {rows}").fetchall(), float).reshape(-1, width)
        lazy[name] = table.to_matrix(columns, key=key, sparse=sparse and name == "x")
        print(name, columns)
    program = Program(draw, arrays, ROW_BY_ROW + SUMS + BY_POSITION * (order != "none"))
    with warnings.catch_warnings(action="ignore"):
        while len(program.lines) < 7:
            program.grow()
    print(join, f"{order=} {sparse=} {noise=} {as_written=} {arrays['x'].shape}", *program.lines, sep="\n")
    exec("\n".join(program.lines), lazy)
    results = {f"m{at}": fr.matrix(lazy[f"m{at}"]) for at in range(3, 7)}
    for (name, result), table in zip(results.items(), fr.collect(*results.values()), strict=True):
        wanted = program.values[name]
        wanted = wanted if wanted.ndim == 2 else wanted.reshape(-1, 1)
        found = cells_of(table, result, falling="sorted" in order)
        if order == "none" and name not in program.smalls:
            found, wanted = in_any_order(found), in_any_order(wanted)
        np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-7, err_msg=name, strict=True)
    assert program.has_infinity or not fallbacks
