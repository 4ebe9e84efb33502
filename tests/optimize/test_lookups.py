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


def test_reports_over_one_wide_step_each_make_only_their_own_join(folder):
    write(folder, "sales", "SELECT i % 3000 AS shop, i % 7001 AS item FROM range(1000000) AS t(i)")
    write(folder, "shops", "SELECT i AS shop, 'town ' || i % 400 AS town FROM range(3000) AS t(i)")
    write(folder, "items", "SELECT i AS item, 'brand ' || i % 900 AS brand FROM range(7001) AS t(i)")
    reports = {f"by_{key}": f"select {key}, count(*) as n from wide group by {key}" for key in ("town", "brand")}
    folder.steps(wide="from sales left join shops using (shop) left join items using (item)", **reports)
    assert max(fragment.sql.count("LEFT JOIN") for fragment in folder.project.explain().fragments) == 1


def test_a_looked_up_column_adds_no_groups_to_its_key(folder):
    write(folder, "sales", "SELECT hash(i) % 1000 AS shop FROM range(2000000) AS t(i)")
    write(folder, "shops", "SELECT i::UBIGINT AS shop, 'town ' || i % 400 AS town FROM range(1000) AS t(i)")
    folder.steps(out="select shop, town, median(shop) from sales left join shops using (shop) group by all")
    assert 700 < folder.project.explain().fragments[-1].rows < 1400
