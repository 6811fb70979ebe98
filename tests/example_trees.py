"""Small trees whose statistics can be computed by hand, and helpers for testing their views."""

from xml.etree import ElementTree

from glasstree.model.tree import NO_BRANCH
from glasstree.table.schema import Column, Schema
from tests.random_models import ConditionSpec, NodeSpec, build_model


def build_stump(
    schema,
    *conditions,
    missing_branch=NO_BRANCH,
    class_weights=((6, 0), (0, 4)),
    classes=("good", "poor"),
    **model_options,
):
    """Return a classifier with one split. ``class_weights`` has one entry per leaf."""
    root = NodeSpec(-1, conditions, missing_branch)
    leaves = [NodeSpec(0, class_weights=leaf_weights) for leaf_weights in class_weights]
    return build_model(schema, [root, *leaves], classes, **model_options)


# age <= 30: 8 bad, 2 good
# age > 30 or missing
#     age <= 45 or missing
#         region is not f, or missing: 2 bad, 18 good
#         region = f: 5 bad
#     age > 45: 1 bad, 14 good
LOAN_MODEL = build_model(
    Schema.of((Column("age"), Column("region", "category", tuple("abcdef")))),
    [
        NodeSpec(-1, (ConditionSpec(0, [30], [0, 1]),), missing_branch=1),
        NodeSpec(0, class_weights=(8, 2)),
        NodeSpec(0, (ConditionSpec(0, [45], [0, 1]),), missing_branch=0),
        NodeSpec(2, (ConditionSpec(1, [5], [1, 0]),), missing_branch=0),
        NodeSpec(3, class_weights=(2, 18)),
        NodeSpec(3, class_weights=(5, 0)),
        NodeSpec(2, class_weights=(1, 14)),
    ],
    ("bad", "good"),
    target="loan",
)

# The primary condition is x <= 5, and its surrogate is z > 2.
SURROGATE_MODEL = build_stump(
    Schema.of((Column("x"), Column("z"))),
    ConditionSpec(0, [5], [0, 1]),
    ConditionSpec(1, [2], [1, 0]),
    missing_branch=0,
)


def get_svg_texts(svg):
    """Return the content of each <text> element, with non-breaking spaces replaced by spaces."""
    elements = ElementTree.fromstring(svg).iterfind(".//{*}text")
    return [element.text.replace("\xa0", " ") for element in elements]
