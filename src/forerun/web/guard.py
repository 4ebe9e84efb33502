"""Stands before every request and socket."""

from __future__ import annotations

from http import HTTPStatus
from urllib.parse import quote, unquote

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forerun.schedule.access import Access

_HEADERS = {
    # Vue compiles its templates in the browser, from scripts in the page. Nothing may come from or go to another host.
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; "
    "frame-ancestors 'none'; form-action 'self'; base-uri 'none'; object-src 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_ASK_FOR_TOKEN = """<!doctype html>
<html lang="en"><title>forerun</title><meta name="color-scheme" content="light dark"><link rel="icon" href="data:,">
<body style="font: 15px system-ui; display: grid; place-content: center; height: 80vh">
<h2>This page wants its token</h2>
<p>Open the address that <code>forerun serve</code> printed, or paste its token here.</p>
<form><input name="token" type="password" aria-label="Token" size="36" autofocus> <button>Open</button></form>
"""


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = HTTPConnection(scope)
        cookie = unquote(request.cookies.get(self._access.cookie, ""))
        refusal = self._access.refusal(request.headers, scope["query_string"].decode("latin-1"), cookie)
        answer: ASGIApp = self.app
        if refusal and scope["type"] == "websocket":
            return await send({"type": "websocket.close"})  # before the handshake, this is a 403
        if refusal == HTTPStatus.UNAUTHORIZED:
            answer = HTMLResponse(_ASK_FOR_TOKEN, refusal, {"WWW-Authenticate": "Bearer"})
        elif refusal:
            answer = PlainTextResponse("foreign Host or Origin; name a proxy with forerun serve --proxy\n", refusal)
        elif "token" in request.query_params and scope["type"] == "http" and scope["path"] != "/metrics":
            answer = self._signed_in(request)
        return await answer(scope, receive, send_with_headers)

    def _signed_in(self, request: HTTPConnection) -> Response:
        """The token moves to a cookie, so that the address can be shared. Lax lets a link from elsewhere open."""
        query = request.url.remove_query_params("token").query
        response = RedirectResponse(quote("/" + request.scope["path"].lstrip("/")) + f"?{query}" * bool(query))
        response.set_cookie(self._access.cookie, quote(self._access.token, safe=""), httponly=True, samesite="lax")
        return response
