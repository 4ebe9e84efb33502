"""Packages that reach servers or files in native code, where the watcher sees nothing."""

from __future__ import annotations

import ast
import re

from forerun.project.python.reach import Reached, last_name

_SERVERS = re.compile(r"psycopg2?|sqlalchemy|MySQLdb|pymssql|pyodbc|oracledb|adbc_driver_\w+|connectorx|grpc")
_FILES = re.compile(r"duckdb|h5py|tables|netCDF4|xarray|rasterio|geopandas|pyogrio|fiona|cv2")
_BY_URL = {"read_sql", "read_sql_query", "read_sql_table", "read_database_uri"}
_OPENS = re.compile(r"(im)?read\w*|open\w*|load\w*|from_(csv|parquet)\w*|connect|File|Dataset")
_PATH_IN_SQL = r"(?i)\b(?:(?:from|join|attach)\s+(?=')|(?:read_\w+|\w+_scan)\s*+\([\s\[]*+)(?!'[^'{%]+')"


def _used_packages(reached: Reached) -> set[str]:
    """Not those that a module imports for its other functions."""
    variables, found = {name for unit in reached.units for name in unit.variables}, set()
    for node in (node for unit in reached.units for node in unit.nodes):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if alias.name == "*" or (alias.asname or alias.name).partition(".")[0] in variables:
                found.add((getattr(node, "module", None) or alias.name).partition(".")[0])
    return found


def _computes_a_path(reached: Reached) -> bool:
    calls = (node for unit in reached.units for node in unit.nodes if isinstance(node, ast.Call))
    paths = (path for call in calls if _OPENS.fullmatch(last_name(call)) for path in call.args[:1])
    return any(not isinstance(path, ast.Constant) for path in paths) or bool(reached.words(_PATH_IN_SQL))


def unseen_input(reached: Reached) -> str:
    """What the code may read that has no version. A path that is written out is versioned as one of its literals."""
    used = _used_packages(reached)
    packages = used & reached.packages
    if any(map(_SERVERS.fullmatch, packages)) or (reached.used & _BY_URL and "sqlite3" not in used):
        return "a server"
    return "a file by a computed path" if any(map(_FILES.fullmatch, packages)) and _computes_a_path(reached) else ""
