import duckdb

STEP = "select count(*) as n from sales left join shops using (shop)"


def write(folder, name, select):
    duckdb.sql(select).write_parquet(str(folder.root / f"data/{name}.parquet"))


def test_a_lookup_that_was_left_out_comes_back_once_its_key_repeats(folder):
    write(folder, "sales", "SELECT i % 10 AS shop FROM range(300000) AS t(i)")
    write(folder, "shops", "SELECT i AS shop FROM range(10) AS t(i)")
    folder.steps(out=STEP)
    assert not any("shops" in fragment.sql for fragment in folder.project.explain().fragments)
    folder.run()
    assert folder.rows("out") == [(300_000,)]

    write(folder, "shops", "SELECT least(i, 8) AS shop FROM range(10) AS t(i)")
    folder.run()
    assert folder.rows("out") == [(330_000,)]
