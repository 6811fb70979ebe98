"""The result of a study, and its output as text, JSON, HTML and files."""

import math
import os
import platform
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from glasstree.atomic_write import check_writable, write_atomically
from glasstree.errors import InputError
from glasstree.evaluate.binary_report import BinaryReport
from glasstree.evaluate.intervals import Estimate
from glasstree.evaluate.thresholds import MinimumCost
from glasstree.evaluate.verdicts import CHANCE_VERDICT
from glasstree.formatting import (
    NumberFormatter,
    escape_control_characters,
    format_amount,
    format_count,
    format_interval,
    format_metric,
    format_percent,
    format_table,
)
from glasstree.fraud.baselines import REBALANCING_DISPLAY_NAMES, BaselineResult
from glasstree.fraud.data_split import SplitStrategy
from glasstree.fraud.diagnostics import DataSummary
from glasstree.fraud.settings import StudySettings
from glasstree.fraud.source_file import SourceFile, build_reproduce_command
from glasstree.fraud.tuning import ValidationCurve
from glasstree.model.model import Model
from glasstree.model.serialization import serialize_model
from glasstree.report.alert_summary import format_alert_summary
from glasstree.stored_messages import translate_message
from glasstree.table.table import Table
from glasstree.training.thresholds import AlertThreshold
from glasstree.translation import apply_language_argument, translate
from glasstree.views.spreadsheet import encode_csv

OUTPUT_FILE_NAMES = ("model.json", "report.html", "metrics.json", "scores.csv")


@dataclass(frozen=True, kw_only=True, repr=False)
class Study:
    """The result of ``fraud_study``. Printing it gives the summary that the command prints.

    Attributes
    ----------
    model : Model
        The tree and threshold that scored the test rows.
    settings : StudySettings
        As stored in the model, with ``positive`` and ``time`` resolved.
    is_positive_specified : bool
        Whether the user named the positive class.
    test : BinaryReport
        The metrics on the test rows.
    scores : polars.DataFrame
        The test rows: ``row`` (the index in the input, from 0), ``label`` (1 if positive) and ``score``.
    comparisons, rebalancing : tuple of BaselineResult
        Empty unless ``compare`` or ``compare_rebalancing``, respectively, was set.
    fingerprint : str
        A hash of the input rows that does not depend on their order.
    source : SourceFile or None
        None if the input was not a file.
    """

    model: Model
    settings: StudySettings
    is_positive_specified: bool
    split_strategy: SplitStrategy
    data_summary: DataSummary
    tuning_summary: str
    validation_curve: ValidationCurve
    threshold: AlertThreshold
    test: BinaryReport
    test_table: Table
    scores: pl.DataFrame
    comparisons: tuple[BaselineResult, ...]
    rebalancing: tuple[BaselineResult, ...]
    warnings: tuple[str, ...]
    fingerprint: str
    source: SourceFile | None

    @property
    def model_(self) -> Model:
        """The model, under the name that lets a study be passed wherever a fitted estimator is accepted."""
        return self.model

    @property
    def dropped_features(self) -> dict[str, str]:
        """The reason for dropping each column that is not a feature."""
        return dict(self.model.metadata.dropped_features)

    @property
    def leaks(self) -> dict[str, str]:
        """The evidence against each feature that is suspected of target leakage."""
        return dict(self.model.metadata.suspected_leaks)

    @property
    def versions(self) -> dict[str, str]:
        """The versions of Python and of the packages that computed the result."""
        packages = ["glasstree", "numpy", "numba", "polars"]
        if self.comparisons:
            packages.append("scikit-learn")
        return {name: version(name) for name in packages} | {"Python": platform.python_version()}

    @property
    def positive_description(self) -> str:
        """The condition that defines a positive row, such as ``fraud = 1``."""
        return f"{self.model.target} = {self.settings.positive}"

    @property
    def verdict(self) -> str | None:
        """The sentence that says that the tree found nothing, or None if it beats chance on the test rows."""
        return CHANCE_VERDICT if self.test.is_better_than_chance is False else None

    def describe_threshold(self) -> str:
        """Return one or two sentences on how the threshold was selected."""
        objective = self.threshold.objective
        if objective is None:
            return translate("The threshold was specified in the settings.")
        text = translate(
            "The threshold was set on validation rows, for {objective}.",
            objective=translate_message(str(objective)),
        )
        if isinstance(objective, MinimumCost):
            cost = objective.compute_cost(self.test.at_threshold)
            no_alert_cost = objective.compute_cost(self.test.threshold_curve.get_counts(math.inf))
            text += translate(
                " On the test rows that cost is {cost}, against {no_alert_cost} with no alerts.",
                cost=format_amount(cost),
                no_alert_cost=format_amount(no_alert_cost),
            )
        return text

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of ``metrics.json``. An undefined metric is None."""
        threshold = self.threshold
        # These keys, and those of every to_dict called here, are a released format.
        contents = {
            "verdict": self.verdict,
            "threshold": threshold.value,
            "goal": None if threshold.objective is None else str(threshold.objective),
            "n_leaves": self.model.tree.leaf_count,
            "test": self.test.to_dict(),
            "validation": threshold.validation_counts.to_dict(),
            "comparisons": [result.to_dict() for result in self.comparisons],
            "rebalancing": [result.to_dict() for result in self.rebalancing],
            "sizes": self.validation_curve.to_dict(),
            "data": {
                "split_by": self.split_strategy,
                **self.data_summary.to_dict(),
                "fingerprint": self.fingerprint,
            },
            "left_out": self.dropped_features,
            "leaks": self.leaks,
            "cautions": self.warnings,
            "settings": self.settings.to_dict(),
            "versions": self.versions,
        }
        # The round trip converts NaN to None and tuples to lists.
        return dict(msgspec.json.decode(msgspec.json.encode(contents)))

    @apply_language_argument
    def to_html(self, *, language: str | None = None) -> str:
        """Return the report as a self-contained HTML page."""
        return _render_report(self)

    @apply_language_argument
    def save(self, output_directory: str | os.PathLike[str], *, language: str | None = None) -> None:
        """Write ``model.json``, ``report.html``, ``metrics.json`` and ``scores.csv``.

        ``output_directory`` is created if necessary. No existing file is replaced until all four are written.
        ``language`` applies only to the report.
        """
        file_contents = (  # In the order of OUTPUT_FILE_NAMES.
            serialize_model(self.model),
            self.to_html().encode(),
            msgspec.json.format(msgspec.json.encode(self.to_dict())) + b"\n",
            encode_csv(self.scores),
        )
        directory = create_output_directory(output_directory)
        with ExitStack() as stack:
            for file_name, content in zip(OUTPUT_FILE_NAMES, file_contents, strict=True):
                temporary_path = stack.enter_context(write_atomically(directory / file_name))
                temporary_path.write_bytes(content)

    def __repr__(self) -> str:
        return _format_summary(self)


def check_output_directory(path: str | os.PathLike[str]) -> None:
    """Raise the error that ``Study.save(path)`` would raise, without creating anything."""
    directory = Path(path)
    existing_path = next(parent for parent in (directory, *directory.absolute().parents) if parent.exists())
    if not existing_path.is_dir():
        raise InputError(
            translate(
                "Cannot write into {path}: {existing_path} is a file. Choose another directory.",
                path=path,
                existing_path=existing_path,
            )
        )
    check_writable(existing_path / OUTPUT_FILE_NAMES[0])


def create_output_directory(path: str | os.PathLike[str]) -> Path:
    """Create ``path`` and its parents, unless they exist."""
    directory = Path(path)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            translate(
                "Cannot create the directory {path}: {strerror}. Choose another path.",
                path=path,
                strerror=error.strerror,
            )
        ) from error
    return directory


def _format_summary(study: Study) -> str:
    """Format the headline, the table of test metrics, the dropped columns and the warnings."""
    test = study.test
    headline = "".join(
        format_alert_summary(test.at_threshold, study.positive_description, study.settings.amount)
    )
    details = translate(
        "Test rows: {row_count}. Leaves: {leaf_count}. {threshold_description}",
        row_count=format_count(study.data_summary.test.row_count),
        leaf_count=format_count(study.model.tree.leaf_count),
        threshold_description=study.describe_threshold(),
    )
    average_precision = test.ranking_metrics.tie_neutral_average_precision
    rows = [
        ["", translate("Test rows"), translate("95% interval")],
        _format_estimate_row(translate("Recall"), test.recall, format_percent),
        _format_estimate_row(translate("Precision"), test.precision, format_percent),
        _format_estimate_row(translate("Average precision, tie-neutral"), average_precision, format_metric),
    ]
    for result in (*study.comparisons, *study.rebalancing):
        if result.difference is not None:  # The study's own tree is already listed.
            estimate = result.ranking_metrics.tie_neutral_average_precision
            rows.append(_format_estimate_row("  " + translate_message(result.name), estimate, format_metric))

    sections = [f"{escape_control_characters(headline)}\n{details}", format_table(rows)]
    if study.verdict:
        sections.insert(0, translate_message(study.verdict))
    footnotes = [
        translate("Left out: {name} ({reason}).", name=name, reason=translate_message(reason))
        for name, reason in study.dropped_features.items()
    ]
    footnotes += map(translate_message, study.warnings)
    if footnotes:
        sections.append("\n".join(map(escape_control_characters, footnotes)))
    return "\n\n".join(sections)


def _format_estimate_row(label: str, estimate: Estimate, format_value: NumberFormatter) -> list[str]:
    return [label, format_value(estimate.value), format_interval(estimate, format_value)]


def _render_report(study: Study) -> str:
    # Imported here because Jinja and Matplotlib are slow to import, and only the report needs them.
    from glasstree.report import charts
    from glasstree.report.rendering import render_template
    from glasstree.report.sections import (
        MetricFormatter,
        build_alert_rule_section,
        build_threshold_slider,
        build_tree_section,
    )

    model = study.model
    positive_index = model.classes.index(study.settings.positive)
    negative_index = 1 - positive_index
    test_labels = model.labels[np.where(study.test.is_positive, positive_index, negative_index)]

    objective = study.threshold.objective
    extra_metrics: dict[str, MetricFormatter] = {}
    if isinstance(objective, MinimumCost):
        extra_metrics[translate("Cost")] = lambda counts: format_amount(objective.compute_cost(counts))
    curves = {
        translate("Validation rows"): study.threshold.threshold_curve,
        translate("Test rows"): study.test.threshold_curve,
    }

    specified_settings = (
        study.settings if study.is_positive_specified else replace(study.settings, positive=None)
    )
    reproduce_command = build_reproduce_command(
        specified_settings,
        study.source,
        compare=bool(study.comparisons),
        compare_rebalancing=bool(study.rebalancing),
    )
    return render_template(
        "study.html",
        "glasstree.fraud",
        study=study,
        positive_index=positive_index,
        charts=charts,
        slider=build_threshold_slider(curves, study.threshold.value, extra_metrics),
        tree_section=build_tree_section(model),
        rule_section=build_alert_rule_section(model, study.test_table, test_labels, positive_index),
        rebalancing_names=REBALANCING_DISPLAY_NAMES,
        reproduce_command=reproduce_command,
    )
