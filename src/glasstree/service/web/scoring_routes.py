"""The scoring and prediction routes, and the middleware that serves scoring without the framework."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from time import perf_counter
from typing import Annotated, Any, NamedTuple

import litestar
import msgspec
from litestar import Router
from litestar.params import JSONBody
from litestar.types import ASGIApp, Message, Receive, Scope, Send
from msgspec import Meta, Struct, field

from glasstree.errors import InputError
from glasstree.service.scoring.decision_writer import DecisionWriter
from glasstree.service.scoring.schemas import (
    MAX_BATCH_SIZE,
    PredictRequest,
    PredictResponse,
    ScoreResponse,
    Transaction,
)
from glasstree.service.web.auth import Tokens
from glasstree.service.web.error_handling import (
    ERROR_RESPONSES,
    MAX_BODY_BYTES,
    MAX_RECORD_BYTES,
    build_error_response,
    make_body_too_large_error,
)
from glasstree.service.web.parameters import ServiceDependency
from glasstree.service.worker import ServiceState

post = partial(litestar.post, responses=ERROR_RESPONSES, status_code=200)


class ScoreBatchRequest(Struct, forbid_unknown_fields=True):
    __schema_name__ = "Transactions"

    transactions: Annotated[list[Transaction], Meta(max_length=MAX_BATCH_SIZE)] = field(name="transactions")


class ScoreBatchResponse(Struct):
    __schema_name__ = "Answers"

    decisions: list[ScoreResponse] = field(name="decisions")


class PredictBatchRequest(Struct, forbid_unknown_fields=True):
    __schema_name__ = "Records"

    records: Annotated[list[PredictRequest], Meta(max_length=MAX_BATCH_SIZE)] = field(name="records")


class PredictBatchResponse(Struct):
    __schema_name__ = "Predictions"

    predictions: list[PredictResponse] = field(name="predictions")


@post("/score", operation_id="V1ScoreScore", request_max_body_size=MAX_RECORD_BYTES)
async def score_transaction(service: ServiceDependency, data: JSONBody[Transaction]) -> ScoreResponse:
    """Score a transaction, and store the decision before responding. A repeated id returns its decision."""
    return await _score_transaction(service.decision_writer, data)


@post("/score/batch", operation_id="V1ScoreBatchScoreBatch")
async def score_batch(service: ServiceDependency, data: JSONBody[ScoreBatchRequest]) -> ScoreBatchResponse:
    """Score each transaction, in order. If one is rejected, none is stored."""
    return await _score_batch(service.decision_writer, data)


@post("/predict", operation_id="V1PredictPredict", request_max_body_size=MAX_RECORD_BYTES)
async def predict_record(service: ServiceDependency, data: JSONBody[PredictRequest]) -> PredictResponse:
    """Predict with the model's own decision rule, and store nothing. This works for any kind of model."""
    scorer = await asyncio.to_thread(service.decision_writer.load_scorer)
    return scorer.predict(data.features)


@post("/predict/batch", operation_id="V1PredictBatchPredictBatch", sync_to_thread=True)
def predict_batch(service: ServiceDependency, data: JSONBody[PredictBatchRequest]) -> PredictBatchResponse:
    """Return a prediction for each record, in order."""
    scorer = service.decision_writer.load_scorer()
    predictions = []
    for index, record in enumerate(data.records):
        try:
            predictions.append(scorer.predict(record.features))
        except InputError as error:
            raise InputError(f"records[{index}]: {error}") from None
    return PredictBatchResponse(predictions)


router = Router(
    "/v1", tags=["Scoring"], route_handlers=[score_transaction, score_batch, predict_record, predict_batch]
)


async def _score_transaction(writer: DecisionWriter, transaction: Transaction) -> ScoreResponse:
    responses = await writer.score_and_store((transaction,))
    return responses[0]


async def _score_batch(writer: DecisionWriter, request: ScoreBatchRequest) -> ScoreBatchResponse:
    return ScoreBatchResponse(await writer.score_and_store(request.transactions))


class _FastRoute[Body](NamedTuple):
    decoder: msgspec.json.Decoder[Body]
    handler: Callable[[DecisionWriter, Body], Awaitable[Struct]]
    max_body_bytes: int


_FAST_ROUTE_BY_PATH: dict[str, _FastRoute[Any]] = {
    "/v1/score": _FastRoute(msgspec.json.Decoder(Transaction), _score_transaction, MAX_RECORD_BYTES),
    "/v1/score/batch": _FastRoute(msgspec.json.Decoder(ScoreBatchRequest), _score_batch, MAX_BODY_BYTES),
}


class ScoringFastPathMiddleware:
    """ASGI middleware that serves scoring requests with a valid bearer token, and times all of them.

    Litestar's handling of a request costs more than scoring and storing it. Every other request is passed
    to ``app``, including a scoring request that has a session cookie or an invalid token.
    ``response_headers`` are those that ``app`` adds to each of its responses.
    """

    def __init__(
        self, app: ASGIApp, service: ServiceState, tokens: Tokens, response_headers: Mapping[str, str]
    ) -> None:
        self._app = app
        self._service = service
        self._tokens = tokens
        self._response_headers = [
            (b"content-type", b"application/json"),
            *((name.lower().encode(), value.encode()) for name, value in response_headers.items()),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = _FAST_ROUTE_BY_PATH.get(scope["path"]) if scope.get("method") == "POST" else None
        if route is None:
            await self._app(scope, receive, send)
            return
        if not self._has_valid_token(scope):
            await self._app(scope, receive, partial(self._send_and_record_latency, send, perf_counter()))
            return
        start_time = perf_counter()
        status_code = 200
        try:
            request_body = await _read_body(receive, route.max_body_bytes)
            if request_body is None:
                return
            response = await route.handler(self._service.decision_writer, route.decoder.decode(request_body))
        except Exception as error:
            status_code, response = build_error_response(error)
        self._service.latency_histogram.record_request(status_code, perf_counter() - start_time)
        body = msgspec.json.encode(response)
        headers = [*self._response_headers, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status_code, "headers": headers})
        await send({"type": "http.response.body", "body": body, "more_body": False})

    async def _send_and_record_latency(self, send: Send, start_time: float, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._service.latency_histogram.record_request(message["status"], perf_counter() - start_time)
        await send(message)

    def _has_valid_token(self, scope: Scope) -> bool:
        authorization_header = dict(scope["headers"]).get(b"authorization", b"")
        return self._tokens.get_role(authorization_header) is not None


async def _read_body(receive: Receive, max_bytes: int) -> bytes | None:
    """Return the request body, or None if the client disconnected before sending all of it."""
    chunks = []
    byte_count = 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            return None
        chunk = message.get("body", b"")
        chunks.append(chunk)
        byte_count += len(chunk)
        if byte_count > max_bytes:
            raise make_body_too_large_error()
        if not message.get("more_body"):
            return b"".join(chunks)
