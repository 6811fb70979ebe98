"""Convert any exception to an HTTP status code and a JSON error body."""

import msgspec
from litestar.exceptions import HTTPException, ValidationException
from litestar.openapi import ResponseSpec
from msgspec import Struct, field

from glasstree.errors import GlasstreeError
from glasstree.formatting import format_count
from glasstree.service.errors import (
    ConflictError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
    log_unexpected_error,
)
from glasstree.service.validation import format_validation_error
from glasstree.stored_messages import format_message

MAX_BODY_BYTES = 8 * 2**20
MAX_RECORD_BYTES = 256 * 2**10  # The body limit of the routes that take a single record.

# Any other InputError is 422.
_STATUS_BY_ERROR_TYPE: dict[type[GlasstreeError], int] = {
    NotFoundError: 404,
    ConflictError: 409,
    TooLargeError: 413,
    UnavailableError: 503,
}
# Litestar reports an empty body as a validation error whose message is the text of KeyError("data").
_EMPTY_BODY_MESSAGE = "'data'"


class ErrorResponse(Struct):
    __schema_name__ = "Problem"

    message: str = field(name="error")


# The error responses that the OpenAPI document lists for every route.
ERROR_RESPONSES = {
    status_code: ResponseSpec(ErrorResponse, generate_examples=False, description=description)
    for status_code, description in {
        400: "The body is not JSON.",
        401: "The token is missing or invalid.",
        403: "The token may only score and predict.",
        404: "The decision or model does not exist.",
        409: "The request conflicts with stored data.",
        413: "The body is too large.",
        422: "A field is invalid; the message names it.",
        503: "The store is unavailable or full. It is safe to retry the request.",
    }.items()
}


def build_error_response(error: Exception) -> tuple[int, ErrorResponse]:
    """Return the status code and body for ``error``. An unexpected error is logged, and its text withheld."""
    if isinstance(error, GlasstreeError):
        status_code = _STATUS_BY_ERROR_TYPE.get(type(error), 422)
        return status_code, ErrorResponse(str(error))
    if isinstance(error, msgspec.ValidationError):
        return 422, ErrorResponse(format_validation_error(str(error)))
    if isinstance(error, msgspec.DecodeError | UnicodeError | RecursionError):
        message = f"The body is not JSON in UTF-8, or is nested too deeply: {error}. For NaN, write null."
        return 400, ErrorResponse(message)
    if isinstance(error, ValidationException) and isinstance(error.extra, list):
        return _build_validation_response(error.extra)
    if isinstance(error, HTTPException) and error.status_code == 413:
        return build_error_response(make_body_too_large_error())
    if isinstance(error, HTTPException) and error.status_code < 500:
        return error.status_code, ErrorResponse(error.detail)
    log_unexpected_error(error)
    message = format_message("Internal server error. The service's log has the traceback.")
    return 500, ErrorResponse(message)


def make_body_too_large_error() -> TooLargeError:
    return TooLargeError(
        f"The body exceeds the limit: {format_count(MAX_RECORD_BYTES)} bytes for one record, "
        f"{format_count(MAX_BODY_BYTES)} for any other request. Send less at a time."
    )


def _build_validation_response(details: list[dict[str, str]]) -> tuple[int, ErrorResponse]:
    """``details`` is ``ValidationException.extra``, which has an item for each invalid parameter."""
    if any(detail["message"] == _EMPTY_BODY_MESSAGE for detail in details):
        message = "The body is empty. Send a JSON object; /openapi.json describes it."
        return 400, ErrorResponse(message)
    message = " ".join(format_validation_error(detail["message"], detail.get("key")) for detail in details)
    return 422, ErrorResponse(message)
