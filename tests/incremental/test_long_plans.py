def test_a_join_over_an_output_that_is_too_deep_for_deltas_is_recomputed(folder):
    chain = {
        f"s{at}": f"select id, amount + {at} as amount from s{at - 1} where id != {at + 9}" for at in range(1, 120)
    }
    folder.steps(s0="from orders", **chain, out="from s119 join orders a using (id) join orders b using (id) select id")
    folder.toml("[steps.s119]\noutput = true")
    folder.run()
    assert folder.rows("main.out") == [(1,), (2,), (3,)]
