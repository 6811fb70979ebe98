"""The injected dependencies and request parameters of the route handlers.

These are plain assignments, not ``type`` statements, because Litestar inspects their metadata at run time.
"""

from datetime import date
from typing import Annotated, Any

from litestar import Request
from litestar.di import NamedDependency, Provide
from litestar.params import PathParameter, QueryParameter, SkipValidation

from glasstree.errors import InputError
from glasstree.service.scoring.schemas import MAX_ID_LENGTH
from glasstree.service.store.decisions import QueueName
from glasstree.service.store.reviews import SortOrder
from glasstree.service.store.search import OutcomeChoice, VerdictChoice, VerdictFilter
from glasstree.service.store.settings import Precondition
from glasstree.service.validation import FREE_TEXT_PATTERN, NAME_PATTERN
from glasstree.service.web.auth import SessionUser, Tokens
from glasstree.service.worker import ServiceState
from glasstree.stored_messages import format_message

ANONYMOUS_ACTOR = format_message("the API")  # Recorded for a request that has neither a session nor ?by=.
MAX_NAME_LENGTH = 100
MAX_INTEGER = 2**31 - 1  # Of an INTEGER column.

HttpRequest = Request[SessionUser | None, Any, Any]

# Litestar injects these by the handler's parameter name, which must be a key of the dependencies in app.py.
ServiceDependency = NamedDependency[ServiceState]
TokensDependency = NamedDependency[Tokens]
ActorDependency = NamedDependency[str]
ReviewerDependency = NamedDependency[str]
PreconditionDependency = NamedDependency[SkipValidation[Precondition]]
VerdictFilterDependency = NamedDependency[SkipValidation[VerdictFilter]]

# Litestar's validation errors quote the handler's parameter name, not ``name=``. So a handler must give each
# of these parameters its HTTP name, unless no value of it can be invalid.
DecisionIdPath = Annotated[str, PathParameter(name="id")]
VersionPath = Annotated[int, PathParameter(name="version", ge=1, le=MAX_INTEGER)]

QueueQuery = Annotated[QueueName, QueryParameter(name="queue")]
OrderQuery = Annotated[SortOrder, QueryParameter(name="order")]
LimitQuery = Annotated[int, QueryParameter(name="limit", ge=1, le=1_000)]
OffsetQuery = Annotated[int, QueryParameter(name="offset", ge=0, le=10**9)]
HistoryDaysQuery = Annotated[int, QueryParameter(name="days", ge=0, le=90)]
ReasonQuery = Annotated[str, QueryParameter(name="why", max_length=500, pattern=FREE_TEXT_PATTERN)]
IdPrefixQuery = Annotated[
    str, QueryParameter(name="id_prefix", max_length=MAX_ID_LENGTH, pattern=FREE_TEXT_PATTERN)
]
ExpectedVersionQuery = Annotated[
    int | None,
    QueryParameter(
        name="expected_version", ge=1, description="Respond with status 409 unless this version is serving."
    ),
]
ExpectedRevisionQuery = Annotated[
    int | None,
    QueryParameter(
        name="expected_revision",
        ge=0,
        description=(
            "Respond with status 409 if the champion, or a setting that this request sets, has changed "
            "since this revision of the settings."
        ),
    ),
]
ActorQuery = Annotated[
    str | None,
    QueryParameter(
        name="by",
        max_length=MAX_NAME_LENGTH,
        pattern=NAME_PATTERN,
        description="The name to record for this action. A logged-in user's name takes precedence.",
    ),
]


def resolve_actor(request: HttpRequest, by: ActorQuery = None) -> str:
    """Return the name to record for a request: the session's user, else ``?by=``, else a placeholder."""
    if request.user:
        return request.user.name
    return by or ANONYMOUS_ACTOR


def resolve_reviewer(actor: ActorDependency) -> str:
    """Return the actor of a request that must not be anonymous."""
    if actor == ANONYMOUS_ACTOR:
        raise InputError("A review requires the reviewer's name. Add ?by=NAME.")
    return actor


def build_precondition(
    expected_version: ExpectedVersionQuery = None, expected_revision: ExpectedRevisionQuery = None
) -> Precondition:
    return Precondition(model_version=expected_version, revision=expected_revision)


def build_verdict_filter(
    reviewer: Annotated[str | None, QueryParameter(name="reviewer", pattern=FREE_TEXT_PATTERN)] = None,
    verdict: Annotated[VerdictChoice | None, QueryParameter(name="verdict")] = None,
    outcome: Annotated[OutcomeChoice | None, QueryParameter(name="outcome")] = None,
    queue: Annotated[QueueName | None, QueryParameter(name="queue")] = None,
    since: Annotated[date | None, QueryParameter(name="since")] = None,
    until: Annotated[date | None, QueryParameter(name="until")] = None,
) -> VerdictFilter:
    return VerdictFilter(reviewer, verdict, outcome, queue, first_date=since, last_date=until)


# The dependencies that are computed from a request.
REQUEST_DEPENDENCIES = {
    "actor": Provide(resolve_actor, sync_to_thread=False),
    "reviewer_name": Provide(resolve_reviewer, sync_to_thread=False),
    "precondition": Provide(build_precondition, sync_to_thread=False),
    "verdict_filter": Provide(build_verdict_filter, sync_to_thread=False),
}
