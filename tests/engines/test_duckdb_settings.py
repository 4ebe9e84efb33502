import threading
from concurrent.futures import ThreadPoolExecutor

from forerun.engines.duckdb import DuckDB


def test_a_fragments_thread_can_take_memory_while_the_main_connection_is_busy(tmp_path):
    engine = DuckDB("UTC", "4GB", 1, tmp_path)
    entered, released, before = threading.Event(), threading.Event(), engine.memory

    def hold(value: int) -> int:
        entered.set()
        released.wait(10)
        return value

    engine.connection.create_function("hold", hold)
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(lambda: engine.connection.execute("SELECT hold(range) FROM range(1)").fetchall())
        try:
            assert entered.wait(10)
            engine.leave_room(1_000_000)
        finally:
            released.set()
    assert (busy.result(), engine.memory) == ([(0,)], before - 1_000_000)
    engine.close()
