from forerun.store.history import History, PastRun


def test_a_thinned_trend_keeps_the_failures_and_the_slowest_runs(tmp_path):
    history = History(tmp_path)
    for id in range(1, 61):
        outcome = "failed" if id == 17 else "built"
        history.add(PastRun("", 9 if id in (16, 44) else 1, "", id, outcome, 0), b"%d" % id, ["main"])
    trend = [run.id for run in history.trend(50, points=10)]
    assert len(trend) <= 11
    assert min(trend) > 10
    assert {17, 44} <= set(trend)
    assert [run.id for run in history.latest(5, only_failed=True)] == [17]
    assert history.run(17)[1] == b"17"
    assert history.latest_by_workflow() == {"main": 60}
