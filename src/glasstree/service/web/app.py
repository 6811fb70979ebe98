"""Assemble the ASGI application."""

from typing import Any
from urllib.parse import quote

from litestar import Litestar, Response
from litestar.di import Provide
from litestar.exceptions import HTTPException
from litestar.handlers import BaseRouteHandler

from glasstree.service.store.database import Store
from glasstree.service.web import api_routes, page_routes, review_routes, scoring_routes
from glasstree.service.web.auth import HttpConnection, Tokens, authenticate_request
from glasstree.service.web.error_handling import MAX_BODY_BYTES, build_error_response
from glasstree.service.web.language import get_request_language
from glasstree.service.web.openapi import build_openapi_config
from glasstree.service.web.page_rendering import render_error_page, warm_up_pages
from glasstree.service.web.parameters import REQUEST_DEPENDENCIES, HttpRequest
from glasstree.service.web.scoring_routes import ScoringFastPathMiddleware
from glasstree.service.worker import ServiceState
from glasstree.stored_messages import translate_message
from glasstree.translation import use_language

SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(store: Store, tokens: Tokens, *, background: bool = True) -> ScoringFastPathMiddleware:
    """Return the ASGI application. ``store`` must contain a model by the time the application starts.

    With ``background=False`` it starts no periodic task and no subprocess; see ``ServiceState``.
    """
    service = ServiceState(store, background)

    async def require_authentication(connection: HttpConnection, _: BaseRouteHandler) -> None:
        connection.scope["user"] = await authenticate_request(connection, store, tokens)

    litestar_app = Litestar(
        route_handlers=[scoring_routes.router, review_routes.router, *api_routes.routers, page_routes.router],
        guards=[require_authentication],
        dependencies={
            "service": Provide(lambda: service, sync_to_thread=False),
            "tokens": Provide(lambda: tokens, sync_to_thread=False),
            **REQUEST_DEPENDENCIES,
        },
        lifespan=[lambda _: service.run_lifespan(warm_up_pages)],
        exception_handlers={Exception: _handle_exception},
        request_max_body_size=MAX_BODY_BYTES,
        response_headers=SECURITY_HEADERS,
        logging_config=None,  # Litestar's tracebacks include exception messages, which may quote a record.
        openapi_config=build_openapi_config(),
    )
    return ScoringFastPathMiddleware(litestar_app, service, tokens, SECURITY_HEADERS)


def _build_login_url(request: HttpRequest) -> str:
    """Return the URL of the login page, which then returns to the requested page."""
    query = request.scope["query_string"].decode("latin-1")
    return "/login?next=" + quote(quote(request.scope["path"]) + (f"?{query}" if query else ""))


def _handle_exception(request: HttpRequest, error: Exception) -> Response[Any]:
    """Send a browser an error page or a redirect to the login page, and any other client JSON."""
    status_code, body = build_error_response(error)
    language = get_request_language(request)
    with use_language(language):
        body.message = translate_message(body.message)
    is_unauthorized = status_code == 401
    if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
        if is_unauthorized:
            redirect_headers = SECURITY_HEADERS | {"Location": _build_login_url(request)}
            return Response(b"", status_code=303, headers=redirect_headers)
        html = render_error_page(body.message, language)
        return Response(html, status_code=status_code, media_type="text/html", headers=SECURITY_HEADERS)

    headers = dict(SECURITY_HEADERS)
    if is_unauthorized:
        headers["WWW-Authenticate"] = "Bearer"
    elif isinstance(error, HTTPException) and error.headers:
        headers |= error.headers  # Such as Allow, with status 405.
    return Response(body, status_code=status_code, media_type="application/json", headers=headers)
