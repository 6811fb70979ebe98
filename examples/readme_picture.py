"""Write the SVG plots of the README and the docs to docs/images. Run it from the repository's root.

The data is Breast Cancer Wisconsin (Diagnostic), by Wolberg, Street and Mangasarian, which is bundled with
scikit-learn, and German Credit, by Hofmann.
"""

from pathlib import Path

from sklearn.datasets import load_breast_cancer

import glasstree

dataset = load_breast_cancer(as_frame=True)
X = dataset.data
y = dataset.target.map(dict(enumerate(dataset.target_names))).rename("diagnosis")
model = glasstree.CARTClassifier(max_depth=3, max_leaf_nodes=6, min_samples_leaf=5).fit(X, y)

loans = glasstree.read_table("tests/classics/data/credit_g.csv")
credit_model = glasstree.CARTClassifier(max_leaf_nodes=5).fit(loans.drop("class"), loans["class"])

svg_by_file_name = {
    "event_rate.svg": glasstree.export_svg(credit_model, event_rate=True, leaf_numbers=True),
    "tree.svg": glasstree.export_svg(model, X, y),
    "path.svg": glasstree.export_svg(model, record=X.iloc[3], max_depth=1),
    "importance.svg": glasstree.impurity_importance(model).to_svg(),
}
output_directory = Path("docs/images")
output_directory.mkdir(parents=True, exist_ok=True)
for file_name, svg in svg_by_file_name.items():
    (output_directory / file_name).write_text(svg, encoding="utf-8")
