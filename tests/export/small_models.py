"""One-split models whose prediction shows how an export read the column ``v``."""

from glasstree.model.tree import NO_BRANCH
from glasstree.table.schema import Column, Feature, Schema
from tests.random_models import ConditionSpec, NodeSpec, build_model


def build_level_model(levels, fractional=False, **column_options):
    """Return a regressor that predicts the level code of ``v``.

    For a missing value it predicts -1 or, with ``fractional``, the mean code.
    """
    codes = list(range(len(levels)))
    condition = ConditionSpec(0, codes, [*codes, NO_BRANCH])
    root = NodeSpec(-1, (condition,), missing_branch=NO_BRANCH if fractional else len(levels))
    leaf_values = codes if fractional else [*codes, -1]
    leaves = [NodeSpec(0, class_weights=(1,), value=value) for value in leaf_values]
    return build_model(Schema.of((Column("v", "category", levels, **column_options),)), [root, *leaves])


def build_threshold_model(column, threshold, soft_width=0.0, missing_branch=0, is_hour_of_day=False):
    """Return a regressor that predicts 0 up to ``threshold``, and 1 above it."""
    feature = Feature("hour" if is_hour_of_day else column.name, 0, is_hour_of_day)
    nodes = [
        NodeSpec(-1, (ConditionSpec(0, [threshold], [0, 1], soft_width),), missing_branch),
        NodeSpec(0, class_weights=(3,)),
        NodeSpec(0, class_weights=(1,), value=1),
    ]
    return build_model(Schema((column,), (feature,)), nodes)


def predict_column(model, values):
    return model.predict({"v": values}).tolist()
