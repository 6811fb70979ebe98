"""Authenticate requests by bearer token or session cookie. Public routes and scripts need neither."""

import asyncio
import hmac
import os
import re
import secrets
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from litestar.connection import ASGIConnection
from litestar.exceptions import NotAuthorizedException, PermissionDeniedException

from glasstree.errors import InputError
from glasstree.service.store.database import Store
from glasstree.service.store.sessions import find_session_user
from glasstree.stored_messages import format_message

type Role = Literal["full", "scoring"]
type HttpConnection = ASGIConnection[Any, Any, Any, Any]

TOKEN_VARIABLES = ("GLASSTREE_TOKEN", "GLASSTREE_SCORING_TOKEN")
CSRF_HEADER = "x-csrf-token"

_GENERATED_TOKEN_BYTES = 24
_TOKEN_PATTERN = r"[!-~]+"  # Printable ASCII, without the space.
_PUBLIC_ROUTES = {("GET", "/health"), ("GET", "/login")}
_STATIC_PATH_PREFIX = "/static/"  # The login page needs the scripts, which contain no data.
_SCORING_ROUTES = {
    ("POST", "/v1/score"),
    ("POST", "/v1/score/batch"),
    ("POST", "/v1/predict"),
    ("POST", "/v1/predict/batch"),
}


@dataclass(frozen=True)
class Tokens:
    """The bearer tokens. ``full`` authorizes every route, and ``scoring`` only ``_SCORING_ROUTES``."""

    full: str = field(repr=False)
    scoring: str = field(repr=False)

    def __post_init__(self) -> None:
        for variable, token in zip(TOKEN_VARIABLES, (self.full, self.scoring), strict=True):
            if not re.fullmatch(_TOKEN_PATTERN, token):
                raise InputError(
                    f"{variable} must be printable ASCII without spaces, because it is sent in a header."
                )
        if self.full == self.scoring:
            raise InputError(f"{' and '.join(TOKEN_VARIABLES)} are equal. Give them different values.")

    @classmethod
    def from_environment(cls) -> Tokens:
        """Read ``TOKEN_VARIABLES``, and generate a random token for each that is unset or empty."""
        full, scoring = (
            os.environ.get(variable) or secrets.token_urlsafe(_GENERATED_TOKEN_BYTES)
            for variable in TOKEN_VARIABLES
        )
        return cls(full=full, scoring=scoring)

    def get_role(self, authorization_header: bytes) -> Role | None:
        """Return the role of the bearer token in ``authorization_header``, or None if it is invalid."""
        scheme, _, token = authorization_header.partition(b" ")
        if scheme.lower() != b"bearer":
            return None
        if hmac.compare_digest(token, self.scoring.encode()):
            return "scoring"
        if hmac.compare_digest(token, self.full.encode()):
            return "full"
        return None

    def compute_session_digest(self, session_cookie: str) -> str:
        """Return the key under which the session is stored. Changing ``full`` invalidates every session."""
        return self._compute_hmac(f"session {session_cookie}")

    def compute_csrf_token(self, session_cookie: str) -> str:
        return self._compute_hmac(f"csrf {session_cookie}")

    def _compute_hmac(self, message: str) -> str:
        return hmac.new(self.full.encode(), message.encode(), "sha256").hexdigest()


class SessionUser(NamedTuple):
    """A user who has logged in from a browser."""

    name: str
    csrf_token: str


def get_session_cookie_name(connection: HttpConnection) -> str:
    """Return a name that includes the server's port, because browsers share cookies across ports."""
    _, port = connection.scope.get("server") or ("", 0)
    return f"glasstree_{port}"


async def authenticate_request(
    connection: HttpConnection, store: Store, tokens: Tokens
) -> SessionUser | None:
    """Return the session's user, or None for a public route or a valid bearer token.

    Raises ``NotAuthorizedException`` (401) for missing or invalid credentials, and
    ``PermissionDeniedException`` (403) for a token with the wrong role or a failed CSRF check.
    """
    method = connection.scope.get("method")
    path = connection.scope["path"]
    route = (method, path)
    if route in _PUBLIC_ROUTES or (method == "GET" and path.startswith(_STATIC_PATH_PREFIX)):
        return None
    if authorization_header := connection.headers.get("authorization"):
        role = tokens.get_role(authorization_header.encode())
        if role is None:
            raise NotAuthorizedException(format_message("The token is invalid."))
        if role == "scoring" and route not in _SCORING_ROUTES:
            raise PermissionDeniedException(format_message("This token may only score and predict."))
        return None

    user = await _find_user(connection, store, tokens)
    if user is None:
        raise NotAuthorizedException(
            format_message("Send the header 'Authorization: Bearer TOKEN', or log in.")
        )
    # A SameSite cookie is not enough, because another port or subdomain counts as the same site.
    received_csrf_token = connection.headers.get(CSRF_HEADER, "")
    if method != "GET" and not hmac.compare_digest(received_csrf_token.encode(), user.csrf_token.encode()):
        raise PermissionDeniedException(
            format_message("The CSRF token is missing or invalid. Reload the page.")
        )
    return user


async def _find_user(connection: HttpConnection, store: Store, tokens: Tokens) -> SessionUser | None:
    """Return None if the request has no session cookie, or its session has ended."""
    session_cookie = connection.cookies.get(get_session_cookie_name(connection))
    if not session_cookie:
        return None
    user_name = await asyncio.to_thread(
        find_session_user, store, tokens.compute_session_digest(session_cookie)
    )
    if not user_name:
        return None
    return SessionUser(name=user_name, csrf_token=tokens.compute_csrf_token(session_cookie))
