from fnmatch import fnmatchcase

import pytest

import forerun as fr

FUNCTION = "@fr.function\ndef f(n: int) -> {}:\n    return {}"
OPERATOR = "@fr.operator({})\ndef out(orders: pd.DataFrame):\n    return {}"


def test_an_exception_shows_the_step_and_only_own_frames_and_publishes_nothing(code):
    text = """
        def parse(text):
            return pd.to_datetime(text)
        @fr.function
        def f(text: str) -> str:
            return {}
    """
    folder = code(text.format("text")).steps(dated="select f(region) from orders", out="from dated", fine="select 1")
    folder.run()
    shown = code(text.format("parse(text)")).steps(fine="select 2").refusal(status=1)
    assert fnmatchcase(shown, "function f failed: *steps/code.py:3*called by f, steps/code.py:6*in step dated")
    assert "pandas/" not in shown and "forerun/" not in shown
    assert folder.rows("fine") == [(1,)]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("@fr.function\ndef f(n) -> int: ...", 'f has no annotation for the parameter "n"*code.py:3'),
        ("@fr.function\ndef f(n: int): ...", "f has no annotation for its result*code.py:3"),
        (FUNCTION.format("dict", "{}"), "the result of f has no type in SQL*code.py:3"),
        (FUNCTION.format("int", "n / 2"), "f is declared to give whole numbers*code.py:3"),
        (FUNCTION.format("str", "n"), "f is declared to give text*code.py:3*it gave 1"),
        (FUNCTION.format("list[int]", "['7']"), "f is declared to give BIGINT*code.py:3"),
        (FUNCTION.format("int", "2 ** 70"), "f is declared to give whole numbers*code.py:3"),
        (FUNCTION.format("int", "__import__('sys').exit(3)"), "function f failed: SystemExit*code.py:4"),
        ("@fr.function\ndef f(n: pa.Array) -> int: return n[1:]", "f gave 2 values for 3 rows*code.py:3"),
        ("import nowhere", "importing steps/code.py failed: ModuleNotFoundError*code.py:2"),
        ("@fr.operator\ndef out(orders): ...", 'out has no annotation for the parameter "orders"*code.py:3'),
        ("@fr.operator\ndef out(ordres: pd.DataFrame): ...", 'named "ordres"*code.py:3:9*did you mean "orders"'),
        ("@fr.step\ndef out(orders: fr.Table, k: int): ...", "no value for the param $k*code.py:3"),
        ("@fr.step\ndef out(orders: fr.Table): ...", "step out gives None*code.py:3"),
        ("@fr.step\ndef out(orders: fr.Table):\n    return orders.drop('x')", 'named "x"*code.py:4*in step out'),
        ("@fr.step\ndef out(orders: fr.Table):\n    return orders.select('region::int')", "step out failed*code.py:4"),
        (OPERATOR.format("partition='region'", ""), 'no option named "partition"*code.py:2*"partition_by"'),
        (OPERATOR.format("partition_by='regoin'", ""), 'declares the column "regoin"*code.py:3*"region"'),
        (OPERATOR.format("partition_by='region'", "orders.nope"), "operator out failed: AttributeError*code.py:4"),
        (OPERATOR.format("", "orders.amount"), "operator out gives a Series*code.py:3"),
        (OPERATOR.format("", "orders.assign(x=[1, 'a', 2])"), 'has no one type*code.py:3*the column "x"'),
        (OPERATOR.format("", "orders[['id', 'id']]"), "two columns of one name*code.py:3"),
        (OPERATOR.format("outputs=['a', 'b']", "orders"), "declares the outputs a, b*code.py:3"),
        (OPERATOR.format("columns={'id': int}", "orders"), "but declares (id)*code.py:3"),
        (OPERATOR.format("columns={'id': int}", "orders[['id']] / 2"), 'declares "id" as BIGINT*code.py:3'),
        (OPERATOR.format("generates='x'", "orders"), 'declares that it generates "x"*code.py:3'),
        (OPERATOR.format("partition_by='id'", "orders.assign(id=1)"), 'changes "id"*code.py:3'),
        (OPERATOR.format("partition_by='id'", "orders.iloc[:, :orders.id[0]]"), "other columns for some*code.py:3"),
    ],
)
def test_a_mistake_names_its_line(code, text, shown):
    folder = code(text)
    if "def f(" in text:
        folder.steps(out="select f(id) from orders")
    with pytest.raises(fr.ForerunError) as caught:
        folder.run()
    assert fnmatchcase(str(caught.value), f"*{shown}*"), str(caught.value)


def test_a_function_cannot_take_the_name_of_one_in_sql(code):
    folder = code("@fr.function\ndef upper(text: str) -> str: return ''").steps(out="select upper(region) from orders")
    assert fnmatchcase(folder.refusal(), 'DuckDB has a function "upper" already*code.py:3*')
