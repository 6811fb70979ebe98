"""Decision trees that people can read, check and defend."""

from importlib import import_module
from typing import TYPE_CHECKING

# A public name is declared three times: in __all__, in the imports that type checkers and editors read, and
# in _MODULE_BY_NAME for run time. tests/test_public_api.py checks that the three agree.
__all__ = [
    "AutoTreeClassifier",
    "AutoTreeRegressor",
    "C45Classifier",
    "CARTClassifier",
    "CARTRegressor",
    "Explainer",
    "ID3Classifier",
    "InputError",
    "Model",
    "TreeEditor",
    "TreeSearchCV",
    "assess_stability",
    "build_segment_table",
    "evaluation_page",
    "explain",
    "explain_rows",
    "export_graphviz",
    "export_html",
    "export_onnx",
    "export_pmml",
    "export_python",
    "export_sql",
    "export_svg",
    "export_text",
    "extract_rules",
    "format_segment_table",
    "fraud_study",
    "from_sklearn",
    "impurity_importance",
    "load",
    "permutation_importance",
    "plot_tree",
    "read_table",
    "refit_model",
    "save",
    "set_threshold",
    "split_candidates",
    "synthetic_transactions",
    "to_sklearn",
    "train_model",
    "use_language",
]

# Each module is imported on first use, so that ``import glasstree`` loads no third-party library.
_MODULE_BY_NAME = {
    "AutoTreeClassifier": "glasstree.estimators.auto",
    "AutoTreeRegressor": "glasstree.estimators.auto",
    "C45Classifier": "glasstree.estimators.id3_c45",
    "CARTClassifier": "glasstree.estimators.cart",
    "CARTRegressor": "glasstree.estimators.cart",
    "Explainer": "glasstree.inspection.explainer",
    "ID3Classifier": "glasstree.estimators.id3_c45",
    "InputError": "glasstree.errors",
    "Model": "glasstree.model.model",
    "TreeEditor": "glasstree.editor.tree_editor",
    "TreeSearchCV": "glasstree.estimators.search",
    "assess_stability": "glasstree.estimators.stability",
    "build_segment_table": "glasstree.inspection.segments",
    "evaluation_page": "glasstree.report.evaluation",
    "explain": "glasstree.inspection.explainer",
    "explain_rows": "glasstree.views.batch",
    "export_graphviz": "glasstree.views.plot.graphviz",
    "export_html": "glasstree.views.explorer.page",
    "export_onnx": "glasstree.export.onnx",
    "export_pmml": "glasstree.export.pmml",
    "export_python": "glasstree.export.python.source",
    "export_sql": "glasstree.export.sql.query",
    "export_svg": "glasstree.views.plot.svg",
    "export_text": "glasstree.views.text",
    "extract_rules": "glasstree.inspection.rules",
    "format_segment_table": "glasstree.views.segments",
    "fraud_study": "glasstree.fraud.study",
    "from_sklearn": "glasstree.estimators.conversion.from_sklearn",
    "impurity_importance": "glasstree.inspection.importance",
    "load": "glasstree.model.serialization",
    "permutation_importance": "glasstree.inspection.importance",
    "plot_tree": "glasstree.views.plot.matplotlib_backend",
    "read_table": "glasstree.table.files",
    "refit_model": "glasstree.editor.refit",
    "save": "glasstree.model.serialization",
    "set_threshold": "glasstree.model.alerts",
    "split_candidates": "glasstree.inspection.split_candidates",
    "synthetic_transactions": "glasstree.fraud.synthetic",
    "to_sklearn": "glasstree.estimators.conversion.to_sklearn",
    "train_model": "glasstree.training.train",
    "use_language": "glasstree.translation",
}

if TYPE_CHECKING:
    from glasstree.editor.refit import refit_model
    from glasstree.editor.tree_editor import TreeEditor
    from glasstree.errors import InputError
    from glasstree.estimators.auto import AutoTreeClassifier, AutoTreeRegressor
    from glasstree.estimators.cart import CARTClassifier, CARTRegressor
    from glasstree.estimators.conversion.from_sklearn import from_sklearn
    from glasstree.estimators.conversion.to_sklearn import to_sklearn
    from glasstree.estimators.id3_c45 import C45Classifier, ID3Classifier
    from glasstree.estimators.search import TreeSearchCV
    from glasstree.estimators.stability import assess_stability
    from glasstree.export.onnx import export_onnx
    from glasstree.export.pmml import export_pmml
    from glasstree.export.python.source import export_python
    from glasstree.export.sql.query import export_sql
    from glasstree.fraud.study import fraud_study
    from glasstree.fraud.synthetic import synthetic_transactions
    from glasstree.inspection.explainer import Explainer, explain
    from glasstree.inspection.importance import impurity_importance, permutation_importance
    from glasstree.inspection.rules import extract_rules
    from glasstree.inspection.segments import build_segment_table
    from glasstree.inspection.split_candidates import split_candidates
    from glasstree.model.alerts import set_threshold
    from glasstree.model.model import Model
    from glasstree.model.serialization import load, save
    from glasstree.report.evaluation import evaluation_page
    from glasstree.table.files import read_table
    from glasstree.training.train import train_model
    from glasstree.translation import use_language
    from glasstree.views.batch import explain_rows
    from glasstree.views.explorer.page import export_html
    from glasstree.views.plot.graphviz import export_graphviz
    from glasstree.views.plot.matplotlib_backend import plot_tree
    from glasstree.views.plot.svg import export_svg
    from glasstree.views.segments import format_segment_table
    from glasstree.views.text import export_text
else:
    # Hidden from type checkers, which accept any attribute of a module that defines __getattr__.
    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'glasstree' has no attribute {name!r}")
        return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return __all__
