"""SIGKILL in the midst of incremental runs."""

import random
import signal
import time

import pytest
from extent import seeds
from oracle import contents

SEEDS = seeds(0, long=3)
KILLS = 3
SALES = "select i as id, i % 40 as shop, (hash(i, {2}) % 500)::int as price from range({0}, {1}) as t(i)"
RETURNS = "select i as id, 3 as cost from range({}, {}, 7) as t(i)"
STEPS = {
    "net": "select id, shop, coalesce(-cost, price) as net from sales left join returns using (id)",
    "means": "select shop, avg(net) as mean from net group by shop",
    "ranking": "select shop, round(mean, 3) as mean, rank() over (order by round(mean, 3)) as place from means",
    "totals": "select shop, sum(net) as total, max(net) as most from net group by shop",
    "dear": "select id, net from net where net > 480",
}
OUTPUTS = ["ranking", "totals", "dear"]


def land(landing, number):
    """New sales, late returns, and a corrected file."""
    first = 2000 * number
    landing.put(f"sales/{number}", SALES.format(first, first + 2000, 0)).put("sales/0", SALES.format(0, 2000, number))
    landing.put(f"returns/{number}", RETURNS.format(first - 2000, first))
    with landing.oracle() as connection:
        return [sorted(contents(connection, name)[1]) for name in OUTPUTS]


def started(folder):
    """A run, from the moment that it reports its first fragment: what follows is building and the commit."""
    process = folder.process("run", "--incremental")
    assert process.stderr.readline().startswith("built")
    return process


@pytest.mark.parametrize("seed", SEEDS)
def test_a_killed_run_leaves_one_whole_run_and_the_next_is_right(seed, landing):
    rng, folder = random.Random(seed), landing.steps(**STEPS).folder
    land(landing, 1)
    landing.run(incremental=True, strategy=rng.choice(["eager", "hold back"]))
    before = land(landing, 2)
    with started(folder) as process:
        start = time.perf_counter()
        assert "incremental" in process.stdout.readline()
        seconds = time.perf_counter() - start
        process.communicate()
    killed = 0
    for kill in range(KILLS):
        after = land(landing, 3 + kill)
        with started(folder) as process:
            time.sleep(seconds * (kill + rng.random()) / KILLS)
            process.send_signal(signal.SIGKILL)
        killed += process.returncode == -signal.SIGKILL
        assert [folder.rows(name) for name in OUTPUTS] in (before, after)
        assert {output.how for output in landing.run(incremental=True).values()} <= {"incremental", "unchanged"}
        before = after
    assert killed
    assert folder.tables() == {f"main.{name}" for name in OUTPUTS}
