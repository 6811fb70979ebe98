"""The routes of the HTML pages, and of logging in and out."""

import secrets
from functools import partial
from importlib.resources import files
from typing import Annotated

import litestar
from litestar import Response, Router
from litestar.datastructures import Cookie
from litestar.exceptions import NotFoundException, PermissionDeniedException
from litestar.params import JSONBody, PathParameter
from litestar.response import Redirect
from msgspec import Meta, Struct, field

from glasstree.service.store.reviews import release_all_claims
from glasstree.service.store.sessions import SESSION_DURATION_SECONDS, create_session, delete_session
from glasstree.service.validation import NAME_PATTERN
from glasstree.service.web import page_rendering
from glasstree.service.web.auth import get_session_cookie_name
from glasstree.service.web.language import get_request_language
from glasstree.service.web.page_rendering import PageContext
from glasstree.service.web.parameters import (
    MAX_NAME_LENGTH,
    DecisionIdPath,
    HistoryDaysQuery,
    HttpRequest,
    IdPrefixQuery,
    OffsetQuery,
    OrderQuery,
    QueueQuery,
    ServiceDependency,
    TokensDependency,
    VerdictFilterDependency,
)
from glasstree.service.worker import ServiceState
from glasstree.stored_messages import format_message

_SESSION_COOKIE_BYTES = 32

get = partial(litestar.get, media_type="text/html")
post = partial(litestar.post, status_code=200)


class LoginRequest(Struct, forbid_unknown_fields=True):
    user_name: Annotated[str, Meta(max_length=MAX_NAME_LENGTH, pattern=NAME_PATTERN)] = field(name="name")


@get("/")
async def redirect_to_queue() -> Redirect:
    return Redirect("/review")


@get("/review")
async def get_queue_page(
    request: HttpRequest,
    service: ServiceDependency,
    queue: QueueQuery = "alert",
    order: OrderQuery = "score",
    offset: OffsetQuery = 0,
) -> str:
    context = await _load_page_context(request, service)
    return await service.executor.run(page_rendering.render_queue_page, context, queue, order, offset)


@get("/review/{id:str}")
async def get_case_page(
    request: HttpRequest, service: ServiceDependency, decision_id: DecisionIdPath, order: OrderQuery = "score"
) -> str:
    context = await _load_page_context(request, service)
    return await service.executor.run(page_rendering.render_case_page, context, decision_id, order)


@get("/judged")
async def get_judged_page(
    request: HttpRequest,
    service: ServiceDependency,
    verdict_filter: VerdictFilterDependency,
    offset: OffsetQuery = 0,
) -> str:
    context = await _load_page_context(request, service)
    return await service.executor.run(page_rendering.render_judged_page, context, verdict_filter, offset)


@get("/search")
async def get_search_page(
    request: HttpRequest, service: ServiceDependency, id_prefix: IdPrefixQuery = ""
) -> str:
    context = await _load_page_context(request, service)
    return await service.executor.run(page_rendering.render_search_page, context, id_prefix.strip())


@get("/threshold")
async def get_threshold_page(request: HttpRequest, service: ServiceDependency) -> str:
    context = await _load_page_context(request, service)
    return await service.executor.run(page_rendering.render_threshold_page, context)


@get("/monitor")
async def get_monitor_page(
    request: HttpRequest, service: ServiceDependency, days: HistoryDaysQuery = 30
) -> str:
    await service.save_latency_counts()
    history_days = max(days, 1)
    html, alarms = await service.executor.run(
        page_rendering.render_monitor_page, request.user, get_request_language(request), history_days
    )
    service.update_alarms(alarms)
    return html


@get("/models")
async def get_models_page(request: HttpRequest, service: ServiceDependency) -> str:
    context = await _load_page_context(request, service)
    return await service.executor.run(page_rendering.render_models_page, context)


@get("/static/{name:str}", media_type="text/javascript", sync_to_thread=True)
def get_script(name: Annotated[str, PathParameter(name="name")]) -> bytes:
    for script in (files(page_rendering.WEB_PACKAGE) / "static").iterdir():
        if script.name == name:
            return script.read_bytes()
    raise NotFoundException


@get("/login", sync_to_thread=True)
def get_login_page(request: HttpRequest) -> str:
    return page_rendering.render_login_page(get_request_language(request))


@post("/login", sync_to_thread=True)
def log_in(
    request: HttpRequest, service: ServiceDependency, tokens: TokensDependency, data: JSONBody[LoginRequest]
) -> Response[dict[str, str]]:
    """Start a session. The token is in the Authorization header, which a cross-site request cannot set."""
    if request.user:  # Otherwise a session could renew itself, or change its name, without the token.
        raise PermissionDeniedException(
            format_message("Logging in requires the token, even from an active session.")
        )
    session_cookie = secrets.token_urlsafe(_SESSION_COOKIE_BYTES)
    create_session(service.store, tokens.compute_session_digest(session_cookie), data.user_name.strip())
    return Response(
        {"csrf_token": tokens.compute_csrf_token(session_cookie)},
        cookies=[_build_cookie(request, session_cookie, SESSION_DURATION_SECONDS)],
    )


@post("/logout", sync_to_thread=True)
def log_out(
    request: HttpRequest, service: ServiceDependency, tokens: TokensDependency
) -> Response[dict[str, str]]:
    """End the session, and release its user's claims."""
    if request.user:
        release_all_claims(service.store, request.user.name)
    session_cookie = request.cookies.get(get_session_cookie_name(request), "")
    delete_session(service.store, tokens.compute_session_digest(session_cookie))
    return Response({}, cookies=[_build_cookie(request, value="", max_age_seconds=0)])


async def _load_page_context(request: HttpRequest, service: ServiceState) -> PageContext:
    return PageContext(request.user, await service.load_alarms(), get_request_language(request))


def _build_cookie(request: HttpRequest, value: str, max_age_seconds: int) -> Cookie:
    # Behind a TLS proxy the request's own scheme is http, and only the Origin header shows https.
    origin_scheme = request.headers.get("origin", "").partition(":")[0]
    return Cookie(
        get_session_cookie_name(request),
        value=value,
        max_age=max_age_seconds,
        secure="https" in (request.scope["scheme"], origin_scheme),
        httponly=True,
        samesite="strict",
    )


router = Router(
    "/",
    include_in_schema=False,
    route_handlers=[
        redirect_to_queue,
        get_queue_page,
        get_case_page,
        get_judged_page,
        get_search_page,
        get_threshold_page,
        get_monitor_page,
        get_models_page,
        get_script,
        get_login_page,
        log_in,
        log_out,
    ],
)
