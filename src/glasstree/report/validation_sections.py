"""The data behind the validation report's sections on segments, settings and limits."""

import json
from dataclasses import dataclass

from glasstree.evaluate.drift import PSI_WARNING_THRESHOLD
from glasstree.evaluate.metrics_report import ClassificationReport, MetricsReport
from glasstree.evaluate.scorers import SCORER_LABELS
from glasstree.formatting import format_count, format_list, format_score_threshold
from glasstree.inspection.edits import find_overridden_rules
from glasstree.inspection.rules import extract_rules
from glasstree.inspection.segments import CLASS_ROWS_PREFIX, build_segment_table
from glasstree.model.decision import CostMatrixRule, ThresholdRule
from glasstree.model.model import Model
from glasstree.stored_messages import translate_message
from glasstree.table.adapters import ColumnLike
from glasstree.table.schema import Level
from glasstree.table.table import Table
from glasstree.training.stability import get_resampling_summary
from glasstree.translation import translate
from glasstree.views.segments import list_segment_footnotes, select_display_columns

MIN_RELIABLE_ROWS = 30
_MAX_LISTED_NAMES = 10


@dataclass(frozen=True)
class FormattedSegment:
    rule: int
    condition: str
    prediction: str
    cells: list[str]
    is_overridden: bool


@dataclass(frozen=True)
class SegmentSection:
    headings: list[str]
    segments: list[FormattedSegment]
    footnotes: list[str]


def build_segment_section(
    model: Model, table: Table, y: ColumnLike, positive: Level | None
) -> SegmentSection:
    """Format every segment, in descending order of score if there is a positive class."""
    frame = build_segment_table(model, table, y, positive=positive)
    if "score" in frame.columns:
        frame = frame.sort("score", descending=True, maintain_order=True)
    # A column for each class would not fit a printed page.
    frame = frame.drop(name for name in frame.columns if name.startswith(CLASS_ROWS_PREFIX))
    _, prediction_column, *columns = select_display_columns(frame)
    rules = extract_rules(model)  # Unlike the frame's conditions, these refer to footnotes for long lists.
    overridden_rules = find_overridden_rules(model)
    segments = [
        FormattedSegment(
            rule=segment["rule"],
            condition=rules[segment["rule"] - 1].condition,
            prediction=prediction_column.format_cell(segment),
            cells=[column.format_cell(segment) for column in columns],
            is_overridden=segment["rule"] in overridden_rules,
        )
        for segment in frame.to_dicts()
    ]
    footnotes = [*list_segment_footnotes(frame), *rules.footnotes]
    return SegmentSection([column.heading for column in columns], segments, footnotes)


def list_settings(model: Model) -> list[tuple[str, str]]:
    """Return the name and value of each setting that the model records."""
    metadata = model.metadata
    parameters = dict(metadata.learner)
    settings = [
        (translate("Target"), model.target),
        (translate("Algorithm"), str(parameters.pop("algorithm", translate("Not recorded")))),
    ]
    if model.positive is not None:
        settings.append((translate("Positive class"), str(model.positive)))
    match model.decision:
        case ThresholdRule(threshold=threshold):
            settings.append(
                (translate("Threshold on the positive class's score"), format_score_threshold(threshold))
            )
        case CostMatrixRule(matrix=matrix):
            settings.append((translate("Costs, by true and then predicted class"), json.dumps(matrix)))
        case None if not model.is_regression:
            settings.append((translate("Decision rule"), translate("The most probable class")))
    if metadata.scoring:
        settings.append(
            (translate("Tuned for"), translate_message(SCORER_LABELS.get(metadata.scoring, metadata.scoring)))
        )
    if metadata.selection_rule:
        settings.append((translate("Selection rule"), metadata.selection_rule))
    settings += [
        (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for name, value in parameters.items()
        if name not in metadata.constraints  # There, monotonic_cst refers to the positive class.
    ]
    settings += [
        (translate("Constraint: {name}", name=name), json.dumps(value, ensure_ascii=False))
        for name, value in metadata.constraints.items()
    ]
    settings.append((translate("Leaves"), format_count(model.tree.leaf_count)))
    settings.append((translate("Depth"), format_count(int(model.tree.depth.max()))))
    return settings


def list_limits(model: Model, report: MetricsReport) -> list[str]:
    """Return what a reviewer should know before relying on the report."""
    limits = []
    if report.row_origin == "unknown":
        limits.append(
            translate(
                "The model does not store its training rows, so this report cannot confirm that the "
                "evaluated rows are different ones."
            )
        )
    for name, evidence in model.metadata.suspected_leaks.items():
        limits.append(
            translate(
                "{name} may leak the target: {evidence}.", name=name, evidence=translate_message(evidence)
            )
        )
    if isinstance(report, ClassificationReport):
        rare_names = [metrics.name for metrics in report.classes if metrics.row_count < MIN_RELIABLE_ROWS]
        if rare_names:
            limits.append(
                translate(
                    "These classes have fewer than {min_reliable_rows} evaluated rows, so their metrics are "
                    "imprecise: {rare_names}.",
                    min_reliable_rows=MIN_RELIABLE_ROWS,
                    rare_names=format_list(rare_names, _MAX_LISTED_NAMES),
                )
            )
        if report.positive_class is not None:
            limits.append(
                translate(
                    "Predictive values, precision and lift depend on how common the positive class is. They "
                    "change in a population with another rate."
                )
            )
    if report.leaf_drift and report.leaf_drift.adjusted_psi >= PSI_WARNING_THRESHOLD:
        limits.append(
            translate(
                "The evaluated rows are divided among the segments very differently from the training rows."
            )
        )
    shifted_names = [
        drift.name for drift in report.feature_drift if drift.adjusted_psi >= PSI_WARNING_THRESHOLD
    ]
    if shifted_names:
        limits.append(
            translate(
                "These features have shifted since training: {shifted_names}.",
                shifted_names=format_list(shifted_names, _MAX_LISTED_NAMES),
            )
        )
    if model.metadata.edits:
        limits.append(
            translate(
                "The tree was edited manually. If the evaluated rows guided the edits, the metrics are "
                "optimistic."
            )
        )
    if model.tree.is_weighted:
        limits.append(
            translate("The tree was trained with weights, so its predictions reflect the weighted rows.")
        )
    if get_resampling_summary(model) is None:
        limits.append(translate("This tree has not been assessed by cross-validation or resampling."))
    return [
        *limits,
        translate(
            "The intervals cover sampling error, and assume independent rows. They do not cover a "
            "change in the population or in how it is measured."
        ),
        translate(
            "The rules describe associations, not causes. Differences between demographic groups "
            "were not assessed."
        ),
    ]
