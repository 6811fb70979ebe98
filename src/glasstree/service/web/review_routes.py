"""The JSON routes for cases: search, claims, verdicts, comments and outcomes.

A handler's docstring is its description in the OpenAPI document. Repeating any request is harmless, so a
client that got no response can retry it.
"""

from typing import Annotated

from litestar import Router
from litestar.params import JSONBody, QueryParameter
from msgspec import Meta, Struct, field

from glasstree.service.scoring.schemas import TransactionId
from glasstree.service.store import decisions, reviews, search
from glasstree.service.store.decisions import Decision, OutcomeImportResult, QueueName
from glasstree.service.validation import FREE_TEXT_PATTERN
from glasstree.service.web.decorators import delete, get, post, put
from glasstree.service.web.parameters import (
    MAX_INTEGER,
    ActorDependency,
    DecisionIdPath,
    IdPrefixQuery,
    LimitQuery,
    OffsetQuery,
    OrderQuery,
    QueueQuery,
    ReviewerDependency,
    ServiceDependency,
    VerdictFilterDependency,
)

MAX_OUTCOMES = 10_000  # In one request.

CommentText = Annotated[str, Meta(max_length=2_000, pattern=FREE_TEXT_PATTERN)]
TakeOverQuery = Annotated[bool, QueryParameter(name="take_over")]
ClaimIdQuery = Annotated[int | None, QueryParameter(name="claim_id", ge=1, le=MAX_INTEGER)]


class ClaimRequest(Struct, forbid_unknown_fields=True):
    __schema_name__ = "Claim"

    queue: QueueName = field(default="alert", name="queue")
    order: reviews.SortOrder = field(default="score", name="order")
    skipped_ids: Annotated[list[TransactionId], Meta(max_length=1_000)] = field(
        default_factory=list, name="skip"
    )


class ClaimResponse(Struct):
    __schema_name__ = "Claimed"

    decision: Decision | None = field(name="case")  # None if no pending decision is unclaimed.


class PendingReviewsResponse(Struct):
    __schema_name__ = "Waiting"

    total_count: int = field(name="total")
    decisions: list[Decision] = field(name="cases")


class JudgedCasesResponse(Struct):
    __schema_name__ = "JudgedCases"

    total_count: int = field(name="total")
    decisions: list[Decision] = field(name="cases")


class VerdictRequest(Struct, forbid_unknown_fields=True):
    __schema_name__ = "NewVerdict"

    is_positive: bool = field(name="positive")
    note: CommentText = field(default="", name="note")


class CommentRequest(Struct, forbid_unknown_fields=True):
    __schema_name__ = "NewComment"

    text: CommentText = field(name="text")


class OutcomeRequest(Struct, forbid_unknown_fields=True):
    __schema_name__ = "CaseOutcome"

    is_positive: bool | None = field(name="positive")


class ReportedOutcome(Struct, forbid_unknown_fields=True):
    __schema_name__ = "NewOutcome"

    decision_id: TransactionId = field(name="id")
    is_positive: bool = field(name="positive")


class OutcomesRequest(Struct, forbid_unknown_fields=True):
    __schema_name__ = "NewOutcomes"

    outcomes: Annotated[list[ReportedOutcome], Meta(max_length=MAX_OUTCOMES)] = field(name="outcomes")


@get("/decisions", operation_id="V1DecisionsSearchDecisions", sync_to_thread=True)
def search_decisions(
    service: ServiceDependency, id_prefix: IdPrefixQuery, limit: LimitQuery = 50
) -> list[Decision]:
    """List the decisions whose id begins with `id_prefix`, in order of id. The search is case-sensitive."""
    return search.search_decisions(service.store, id_prefix, limit)


@get("/decisions/{id:str}", operation_id="V1DecisionsIdGetDecision", sync_to_thread=True)
def get_decision(service: ServiceDependency, decision_id: DecisionIdPath) -> Decision:
    """Return a decision with its features, threshold, verdict, outcome and history."""
    return decisions.load_decision(service.store, decision_id)


@get("/reviews", operation_id="V1ReviewsListReviews", sync_to_thread=True)
def list_reviews(
    service: ServiceDependency,
    queue: QueueQuery = "alert",
    order: OrderQuery = "score",
    limit: LimitQuery = 50,
    offset: OffsetQuery = 0,
) -> PendingReviewsResponse:
    """List the decisions that have no verdict yet. The audit queue ignores `order`, and is newest first."""
    pending_decisions = reviews.list_pending_reviews(service.store, queue, order, limit, offset)
    total_count = reviews.count_pending_reviews(service.store)[queue]
    return PendingReviewsResponse(total_count=total_count, decisions=pending_decisions)


@get("/verdicts", operation_id="V1VerdictsListJudgedCases", sync_to_thread=True)
def list_judged_cases(
    service: ServiceDependency,
    verdict_filter: VerdictFilterDependency,
    limit: LimitQuery = 50,
    offset: OffsetQuery = 0,
) -> JudgedCasesResponse:
    """List the cases that have a verdict and match every given filter, newest verdict first."""
    return JudgedCasesResponse(*search.list_judged_cases(service.store, verdict_filter, limit, offset))


@post("/reviews/next", operation_id="V1ReviewsNextClaimReview", sync_to_thread=True)
def claim_review(
    service: ServiceDependency, reviewer_name: ReviewerDependency, data: JSONBody[ClaimRequest]
) -> ClaimResponse:
    """Claim, for ten minutes, the first pending decision that no other reviewer has claimed."""
    return ClaimResponse(
        reviews.claim_next_review(service.store, reviewer_name, data.queue, data.order, data.skipped_ids)
    )


@post("/decisions/{id:str}/claim", operation_id="V1DecisionsIdClaimClaimCase", sync_to_thread=True)
def claim_case(
    service: ServiceDependency,
    reviewer_name: ReviewerDependency,
    decision_id: DecisionIdPath,
    take_over: TakeOverQuery = False,
) -> reviews.Claim:
    """Claim a pending case for ten minutes, or renew your claim. `take_over` ends another reviewer's."""
    return reviews.claim_case(service.store, decision_id, reviewer_name, take_over=take_over)


@delete("/decisions/{id:str}/claim", operation_id="V1DecisionsIdClaimReleaseClaim", sync_to_thread=True)
def release_claim(
    service: ServiceDependency,
    reviewer_name: ReviewerDependency,
    decision_id: DecisionIdPath,
    claim_id: ClaimIdQuery = None,
) -> Decision:
    """Release your claim, if you have one. With `claim_id`, a claim that was renewed since is kept."""
    return reviews.release_claim(service.store, decision_id, reviewer_name, claim_id)


@post("/decisions/{id:str}/verdict", operation_id="V1DecisionsIdVerdictGiveVerdict", sync_to_thread=True)
def record_verdict(
    service: ServiceDependency,
    reviewer_name: ReviewerDependency,
    decision_id: DecisionIdPath,
    data: JSONBody[VerdictRequest],
) -> Decision:
    """Record or amend your verdict. Another reviewer's claim or verdict gives status 409."""
    return reviews.record_verdict(service.store, decision_id, data.is_positive, reviewer_name, data.note)


@delete("/decisions/{id:str}/verdict", operation_id="V1DecisionsIdVerdictUndoVerdict", sync_to_thread=True)
def undo_verdict(
    service: ServiceDependency, reviewer_name: ReviewerDependency, decision_id: DecisionIdPath
) -> Decision:
    """Undo your verdict. Unless the case has an outcome, it becomes pending again, and you hold it."""
    return reviews.undo_verdict(service.store, decision_id, reviewer_name)


@post("/decisions/{id:str}/comments", operation_id="V1DecisionsIdCommentsAddComment", sync_to_thread=True)
def add_comment(
    service: ServiceDependency,
    reviewer_name: ReviewerDependency,
    decision_id: DecisionIdPath,
    data: JSONBody[CommentRequest],
) -> Decision:
    """Add a comment to a decision's history."""
    return reviews.add_comment(service.store, decision_id, reviewer_name, data.text)


@put("/decisions/{id:str}/outcome", operation_id="V1DecisionsIdOutcomeSetOutcome", sync_to_thread=True)
def set_outcome(
    service: ServiceDependency,
    actor: ActorDependency,
    decision_id: DecisionIdPath,
    data: JSONBody[OutcomeRequest],
) -> Decision:
    """Set one decision's outcome, or remove it with null. The decision's history records who did so."""
    return reviews.set_outcome(service.store, decision_id, data.is_positive, actor)


@post("/outcomes", operation_id="V1OutcomesAddOutcomes", sync_to_thread=True)
def record_outcomes(service: ServiceDependency, data: JSONBody[OutcomesRequest]) -> OutcomeImportResult:
    """Record true labels. A later outcome for an id replaces an earlier one. Unknown ids are returned."""
    is_positive_by_id = {outcome.decision_id: outcome.is_positive for outcome in data.outcomes}
    return decisions.record_outcomes(service.store, is_positive_by_id)


router = Router(
    "/v1",
    tags=["Reviewing"],
    route_handlers=[
        search_decisions,
        get_decision,
        list_reviews,
        list_judged_cases,
        claim_review,
        claim_case,
        release_claim,
        record_verdict,
        undo_verdict,
        add_comment,
        set_outcome,
        record_outcomes,
    ],
)
