"""The editor's ASGI application. Only the page and its script, which contain no data, need no token."""

import asyncio
from importlib.resources import files
from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from litestar import Litestar, Response, Router, get, post
from litestar.exceptions import NotAuthorizedException
from litestar.handlers import BaseRouteHandler
from markupsafe import Markup

from glasstree.editor.session import EditingSession, StaleRevisionError
from glasstree.editor.web.actions import Action, SaveAction
from glasstree.editor.web.messages import build_messages
from glasstree.editor.web.responses import serialize_node, serialize_state
from glasstree.service.web.app import SECURITY_HEADERS
from glasstree.service.web.auth import HttpConnection, Tokens
from glasstree.service.web.error_handling import MAX_BODY_BYTES, build_error_response
from glasstree.service.web.parameters import HttpRequest
from glasstree.template_translation import install_translation
from glasstree.translation import translate
from glasstree.views.explorer.canvas import (
    CANVAS_SCRIPT_NAMES,
    CANVAS_STYLE_SHEET_NAME,
    JsonObject,
    read_static_files,
)
from glasstree.views.plot.svg import FONT_FAMILY

# Concatenated after the canvas's scripts, in this order; each may use what the earlier ones define.
_SCRIPT_NAMES = ("elements.js", "histogram.js", "split_form.js", "main.js")


def create_app(session: EditingSession, tokens: Tokens) -> Litestar:
    page = _render_page()
    script = "\n".join([read_static_files(*CANVAS_SCRIPT_NAMES), *map(_read_static_file, _SCRIPT_NAMES)])

    async def require_token(connection: HttpConnection, _: BaseRouteHandler) -> None:
        if tokens.get_role(connection.headers.get("authorization", "").encode()) != "full":
            raise NotAuthorizedException(
                translate("The token is missing or invalid. Open the URL that the command printed.")
            )

    @get("/", media_type="text/html")
    async def get_page() -> str:
        return page

    @get("/editor.js", media_type="text/javascript")
    async def get_script() -> str:
        return script

    @get("/state", sync_to_thread=True)
    def get_state() -> JsonObject:
        return serialize_state(session.state, session.model_path)

    @get("/node", sync_to_thread=True)
    def get_node(request: HttpRequest) -> JsonObject:
        query = request.query_params
        return serialize_node(session.state, query.get("path", "root"), query.get("feature"))

    def apply_action(action: Action) -> JsonObject:
        if isinstance(action, SaveAction):
            return serialize_state(session.save_model(action.revision), session.model_path)
        return serialize_state(session.apply_change(action.revision, action.apply_to), session.model_path)

    @post("/actions", status_code=200)
    async def post_action(request: HttpRequest) -> JsonObject:
        action = msgspec.json.decode(await request.body(), type=Action)
        return await asyncio.to_thread(apply_action, action)

    api = Router("/api", route_handlers=[get_state, get_node, post_action], guards=[require_token])
    return Litestar(
        route_handlers=[get_page, get_script, api],
        exception_handlers={Exception: _handle_exception},
        request_max_body_size=MAX_BODY_BYTES,
        response_headers=SECURITY_HEADERS,
        logging_config=None,
        openapi_config=None,
    )


def _read_static_file(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def _render_page() -> str:
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    install_translation(environment)
    return environment.get_template("page.html").render(
        messages=build_messages(),
        font_family=Markup(FONT_FAMILY),
        style_sheet=read_static_files(CANVAS_STYLE_SHEET_NAME) + Markup(_read_static_file("page.css")),
    )


def _handle_exception(_: HttpRequest, error: Exception) -> Response[Any]:
    status_code, body = build_error_response(error)
    status_code = 409 if isinstance(error, StaleRevisionError) else status_code
    return Response(body, status_code=status_code, media_type="application/json", headers=SECURITY_HEADERS)
