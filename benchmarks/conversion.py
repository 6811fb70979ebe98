"""Time the conversion of 10,000-leaf trees from and to scikit-learn. The target is under 1 s for each."""

from functools import partial

from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import glasstree
from benchmarks.exports import format_processor_time, generate_dataset
from benchmarks.harness import print_header, print_row

LEAF_COUNT = 10_000


def main():
    X, y = generate_dataset()
    make_tree = partial(DecisionTreeClassifier, max_leaf_nodes=LEAF_COUNT, random_state=0)
    encoder = make_column_transformer((OneHotEncoder(), ["region"]), remainder=StandardScaler())
    estimators = {
        "Numbers": make_tree().fit(X.drop(columns="region"), y),
        "Native categories": make_tree(categorical_features=["region"]).fit(X, y),
        "One-hot encoder and scaler": make_pipeline(encoder, make_tree()).fit(X, y),
    }
    print_header("Tree", "Leaves", "`from_sklearn`", "`to_sklearn`")
    for name, estimator in estimators.items():
        model = glasstree.from_sklearn(estimator)
        print_row(
            name,
            f"{model.tree.leaf_count:,}",
            format_processor_time(partial(glasstree.from_sklearn, estimator)),
            format_processor_time(partial(glasstree.to_sklearn, model)),
        )


if __name__ == "__main__":
    main()
