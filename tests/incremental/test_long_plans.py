def test_a_join_over_an_output_that_is_too_deep_for_deltas_is_recomputed(folder):
    step = "select id, max(amount) + 1 as amount from s{} group by id"
    folder.steps(s0="from orders", **{f"s{at + 1}": step.format(at) for at in range(90)})
    folder.steps(out="from s90 join orders a using (id) join more b using (id) select id, s90.amount")
    folder.write("data/more.csv", "id\n1\n2\n3\n")
    folder.toml("[steps.s90]\noutput = true")
    folder.run()
    assert folder.rows("main.out") == [(1, 100), (2, 110), (3, 95)]
