"""Who may talk to `forerun serve`: a caller that has the token, under one of the server's own names."""

from __future__ import annotations

import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import parse_qs

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Access:
    token: str
    port: int
    proxies: tuple[str, ...] = ()
    """The host names under which a proxy in front passes requests on."""

    @property
    def cookie(self) -> str:
        """A browser keeps one set of cookies for all ports of a host."""
        return f"forerun-{self.port}"

    def refusal(self, headers: Mapping[str, str], query: str, cookie: str = "") -> HTTPStatus | None:
        """`headers` are looked up in lower case. The port in `host` is free, as a tunnel may end on another."""
        host = headers.get("host", "").lower()
        if host.partition(":")[0] not in (HOST, "localhost", *map(str.lower, self.proxies)):
            return HTTPStatus.FORBIDDEN
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return HTTPStatus.FORBIDDEN
        given = [headers.get("authorization", "").removeprefix("Bearer "), cookie, *parse_qs(query).get("token", ())]
        is_known = any(hmac.compare_digest(each.encode(errors="replace"), self.token.encode()) for each in given)
        return None if is_known else HTTPStatus.UNAUTHORIZED
