"""Connecting to a server, and putting its complaints into words."""

from __future__ import annotations

import re
import time
from typing import TYPE_CHECKING

from forerun.engines.postgres.address import Address
from forerun.engines.protocol import EngineError

if TYPE_CHECKING:
    from adbc_driver_manager import AdbcConnection, AdbcDatabase

OWN_WORDS = "forerun: "
"""Starts a complaint that forerun's own SQL raises, there or in DuckDB."""

_PAUSES = (0.2, 0.6)
_PASSING = re.compile("(?i)refused|starting up|shutting down|in recovery|not yet accepting|too many|closed the conn")
_HINTS = {
    "password|pg_hba|role .* does not exist": "check the user and the password in its url",
    "database .* does not exist": "check the database in its url",
    "timeout expired": "check the host and the port in its url, or add connect_timeout=60 to it",
    "refused|translate host|No such file": "check that the server is running, and the host and the port in its url",
}
_URL_HINT = """write it as postgresql://user:password@host:5432/database
in a password, write @ as %40, / as %2F, % as %25, & as %26 and a space as %20"""


class Server:
    """Where an engine's connections come from."""

    def __init__(self, name: str, url: str) -> None:
        self.title = f'engine "{name}"'
        self._database: AdbcDatabase | None = None
        self._address: Address | None
        try:
            self._address = Address(url)
        except ValueError:
            self._address = None

    def connect(self) -> AdbcConnection:
        """Tries again only where the server may be restarting or full."""
        try:
            import adbc_driver_manager as adbc
            import adbc_driver_postgresql
        except ImportError:
            hint = 'in a clone of forerun: pip install ".[postgres]"'
            raise EngineError(f"{self.title} needs the driver for PostgreSQL", hint=hint) from None
        if not self._address:
            raise EngineError(f"the url of {self.title} is not one that PostgreSQL reads", hint=_URL_HINT)
        for pause in (*_PAUSES, None):
            try:
                self._database = self._database or adbc_driver_postgresql.connect(self._address.secret)
                return adbc.AdbcConnection(self._database)
            except adbc.Error as error:
                cause = str(error).partition("Failed to connect: ")[2] or str(error)
            if pause is None or not _PASSING.search(cause):
                break
            time.sleep(pause)
        # Raised outside the handler, so that the driver's words are in no chain of exceptions.
        hint = next((hint for pattern, hint in _HINTS.items() if re.search(pattern, cause)), "")
        cause = self._address.hide(cause).splitlines()[0].replace("FATAL:  ", "")
        raise EngineError(f"cannot connect to {self.title}: {cause}", hint=hint)

    def cause(self, text: str, details: dict[str, str]) -> str:
        """The server's own words in a driver's message, without the statement, which can hold rows."""
        if words := details.get("PG_DIAG_MESSAGE_PRIMARY"):
            if details.get("PG_DIAG_SQLSTATE") == "2BP01":  # the detail names the objects that depend on it
                words += f" ({'; '.join(details.get('PG_DIAG_MESSAGE_DETAIL', '').splitlines())})"
        elif found := re.search(r"(?:ERROR|FATAL):  (.*)|(server closed the connection.*|no connection to .*)", text):
            words = found[1] or found[2]
        else:
            words = re.sub(r"(?s).*\[libpq\] (Failed to execute query '.*': )?", "", text).partition("\n")[0]
        if OWN_WORDS in words:
            words = words.partition(OWN_WORDS)[2].removesuffix('"')
        return self._address.hide(words) if self._address else words

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None
