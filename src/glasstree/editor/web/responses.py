"""What the page displays, as JSON values with every figure already formatted."""

from functools import lru_cache
from pathlib import Path

from glasstree.editor.candidates import SplitCandidate
from glasstree.editor.distribution import DistributionBin
from glasstree.editor.session import SessionState
from glasstree.editor.structure import read_category_branches
from glasstree.editor.tree_editor import TreeEditor
from glasstree.editor.web.actions import THRESHOLD_SEPARATOR
from glasstree.evaluate.metrics_report import MetricsReport, RegressionReport
from glasstree.formatting import (
    escape_control_characters,
    format_amount,
    format_count,
    format_metric,
    format_number,
    format_percent,
    format_weight,
)
from glasstree.inspection.edits import describe_edit, find_overridden_rules
from glasstree.model.conditions import format_threshold
from glasstree.model.node_paths import list_node_paths
from glasstree.model.tree import NO_BRANCH
from glasstree.translation import translate
from glasstree.views.explorer.canvas import JsonObject, serialize_tree
from glasstree.views.plot.labels import TreeLabels
from glasstree.views.segments import list_segment_footnotes, select_display_columns

MAX_LISTED_SEGMENTS = 200
# These columns of the segment table are left to the validation report, so that the conditions have room.
_OMITTED_SEGMENT_COLUMNS = ("woe", "cumulative_recall", "cumulative_precision", "psi")


def serialize_state(state: SessionState, model_path: Path) -> JsonObject:
    editor = state.editor
    labels = TreeLabels(editor.model)
    tree = serialize_tree(labels)
    reports = {
        translate("Training"): editor.evaluate_model("training"),
        translate("Validation"): editor.evaluate_model("validation"),
    }
    note = translate(
        "The test rows stay unseen until you save. Validation figures become optimistic as you edit."
    )
    if state.test_report:
        reports[translate("Test")] = state.test_report
        note = translate("The test rows guided no edit, so quote their figures.")
    if state.journal.is_test_reused or state.journal.saved_edits not in (None, state.journal.edits):
        note = translate(
            "The tree has changed since the test rows were first seen, so their figures may be optimistic."
        )
    return {
        "revision": state.journal.revision,
        "tree": tree,
        "legend": [{"label": entry.label, "color": entry.color} for entry in labels.build_legend()],
        "footnotes": [labels.format_graphics_footnote(), *labels.build_footnotes()],
        "metrics": _serialize_metrics(reports),
        "metricsNote": note,
        "segments": _serialize_segments(editor),
        "edits": list(map(describe_edit, editor.edits)),
        "canRedo": bool(editor.undone_edits),
        "isSaved": state.journal.saved_edits == state.journal.edits,
        "modelName": model_path.name,
        "script": editor.export_script(model_path),
        "classes": list(map(str, editor.model.classes)),
        "features": [feature.name for feature in editor.schema.features],
        "constraints": _describe_constraints(editor),
        "warnings": editor.violations,
        "dataMessages": editor.messages,
    }


def _serialize_metrics(reports: dict[str, MetricsReport]) -> JsonObject:
    columns = list(map(_format_metrics, reports.values()))
    return {
        "headings": ["", *reports],
        "rows": [[name, *(cells[name] for cells in columns)] for name in columns[0]],
    }


def _format_metrics(report: MetricsReport) -> dict[str, str]:
    cells = {translate("Rows"): format_count(report.row_count)}
    if isinstance(report, RegressionReport):
        return cells | {
            translate("RMSE"): format_amount(report.rmse.model),
            translate("Mean absolute error"): format_amount(report.mae.model),
            translate("R²"): format_metric(report.r_squared.model),
        }
    cells[translate("ROC AUC")] = format_metric(report.roc_auc.model)
    if ks := report.positive_metrics.get("ks"):
        cells[translate("KS")] = format_metric(ks.model)
    return cells | {
        translate("Average precision"): format_metric(report.tie_neutral_average_precision.model),
        translate("Brier score"): format_number(report.brier_score.model, 3),
        translate("Accuracy"): format_metric(report.accuracy.model),
    }


def _serialize_segments(editor: TreeEditor) -> JsonObject:
    tree = editor.model.tree
    table = editor.build_segment_table("validation").drop(_OMITTED_SEGMENT_COLUMNS, strict=False)
    columns = select_display_columns(table)
    overridden_rules = find_overridden_rules(editor.model)
    rows = []
    for segment in table.head(MAX_LISTED_SEGMENTS).to_dicts():
        rule, prediction, *figures = (column.format_cell(segment) for column in columns)
        if segment["rule"] in overridden_rules:
            prediction = translate("{prediction} (overridden)", prediction=prediction)
        rows.append([rule, escape_control_characters(segment["condition"]), prediction, *figures])
    footnotes = list_segment_footnotes(table)
    if tree.leaf_count > len(rows):
        footnotes.append(translate("Only the first {count} segments are listed.", count=len(rows)))
    first_heading, *headings = (column.heading for column in columns)
    return {
        "headings": [first_heading, translate("Condition"), *headings],
        "rows": rows,
        "paths": [path for path, is_leaf in zip(list_node_paths(tree), tree.is_leaf, strict=True) if is_leaf],
        "footnotes": footnotes,
    }


def _describe_constraints(editor: TreeEditor) -> list[str]:
    constraints, model = editor.constraints, editor.model
    outcome = f"P({model.positive})" if model.classes else model.target
    sentences = [
        translate("{outcome} never falls as {feature} rises.", outcome=outcome, feature=name)
        if direction > 0
        else translate("{outcome} never rises as {feature} rises.", outcome=outcome, feature=name)
        for name, direction in constraints.get("monotonic_cst", {}).items()
        if direction
    ]
    for name, step in constraints.get("threshold_steps", {}).items():
        sentences.append(
            translate(
                "Thresholds of {feature} are multiples of {step}.", feature=name, step=format_number(step)
            )
        )
    if minimum := constraints.get("min_samples_leaf"):
        size = format_count(minimum) if isinstance(minimum, int) else format_percent(minimum)
        sentences.append(translate("A segment has at least {size} of the training rows.", size=size))
    if maximum := constraints.get("max_leaf_nodes"):
        sentences.append(translate("The tree has at most {count} segments.", count=format_count(maximum)))
    return sentences


def serialize_node(state: SessionState, path: str, feature: str | None) -> JsonObject:
    """Describe a node and one feature: by default the one that splits it, or else its best candidate's."""
    editor = state.editor
    split = editor.get_split(path)
    candidates = list_node_candidates(state, path)
    names = [feature.name for feature in editor.schema.features]
    if feature is None:
        feature = names[split.primary.feature] if split else candidates[0].feature if candidates else names[0]
    best = next((candidate for candidate in candidates if candidate.feature == feature), None)
    override = editor.model.metadata.overridden_leaves.get(path)
    return {
        "revision": state.journal.revision,
        "path": path,
        "isLeaf": split is None,
        "override": "" if override is None else str(override),
        "candidates": [
            {"feature": c.feature, "condition": c.condition, "gain": format_number(c.gain, 3)}
            for c in candidates
        ],
        "feature": _serialize_feature(editor, path, feature, best),
    }


@lru_cache(maxsize=8)
def list_node_candidates(state: SessionState, path: str) -> list[SplitCandidate]:
    return state.editor.list_candidates(path)


def _serialize_feature(editor: TreeEditor, path: str, name: str, best: SplitCandidate | None) -> JsonObject:
    """The form's values are the node's split if it is on this feature, and otherwise the best candidate."""
    distribution = editor.compute_distribution(path, name)
    columns = editor.schema.feature_columns
    column = next(column for column in columns if column.name == name)
    split = editor.get_split(path)
    if split and columns[split.primary.feature] != column:
        split = None
    format_outcome = format_amount if distribution.event is None else format_percent

    def serialize_bin(label: str, statistics: DistributionBin) -> JsonObject:
        texts = {
            "rowsText": format_weight(statistics.rows),
            "outcomeText": format_outcome(statistics.outcome),
        }
        return {"label": label, **statistics._asdict(), **texts}

    thresholds: list[float] = []
    level_branches = None
    if column.is_categorical:
        labels = list(map(escape_control_characters, column.levels))
        first_levels = set(best.categories or ()) if best else set()
        level_branches = [1 if level in first_levels else 2 for level in column.levels]
        if split:
            branches, default = read_category_branches(split.primary), max(split.missing_branch, 0)
            level_branches = [branches.get(code, default) + 1 for code in range(len(labels))]
    else:
        labels = [format_threshold(edge, column) for edge in distribution.edges[1:]]
        if split:
            thresholds = list(split.primary.thresholds)
        elif best and best.threshold is not None:
            thresholds = [best.threshold]
    return {
        "name": name,
        "isCurrent": split is not None,
        "bins": list(map(serialize_bin, labels, distribution.bins, strict=True)),
        "missing": serialize_bin(translate("(missing)"), distribution.missing),
        "outcomeName": translate("Mean of {target}", target=editor.model.target)
        if distribution.event is None
        else translate("Rate of {label}", label=distribution.event),
        "edges": distribution.edges,
        "step": editor.constraints.get("threshold_steps", {}).get(name),
        "thresholds": thresholds,
        "thresholdText": f"{THRESHOLD_SEPARATOR} ".join(
            format_threshold(value, column) for value in thresholds
        ),
        "levelBranches": level_branches,
        "branchCount": split.branch_count if split else 2,
        "missingBranch": split.missing_branch + 1 if split and split.missing_branch != NO_BRANCH else None,
    }
