"""Fit four trees from a popular tutorial on ID3, C4.5 and CART, and print each root's candidate splits."""

from typing import NamedTuple

from glasstree import (
    C45Classifier,
    CARTClassifier,
    CARTRegressor,
    ID3Classifier,
    export_text,
    split_candidates,
)


class Example(NamedTuple):
    estimator: ID3Classifier | C45Classifier | CARTClassifier | CARTRegressor
    X: dict[str, list]
    y: list
    new_row: list | None  # The values of a row to predict, in the order of the columns of X.


OUTLOOK = [
    "Sunny", "Sunny", "Overcast", "Rain", "Rain", "Rain", "Overcast",
    "Sunny", "Sunny", "Rain", "Sunny", "Overcast", "Overcast", "Rain",
]  # fmt: skip
PLAY_TENNIS = ["No", "No", "Yes", "Yes", "Yes", "No", "Yes", "No", "Yes", "Yes", "Yes", "Yes", "Yes", "No"]
CATEGORICAL_WEATHER = {
    "Outlook": OUTLOOK,
    "Temperature": [
        "Hot", "Hot", "Hot", "Mild", "Cool", "Cool", "Cool",
        "Mild", "Cool", "Mild", "Mild", "Mild", "Hot", "Mild",
    ],
    "Humidity": [
        "High", "High", "High", "High", "Normal", "Normal", "Normal",
        "High", "Normal", "Normal", "Normal", "High", "Normal", "High",
    ],
    "Windy": [
        "Weak", "Strong", "Weak", "Weak", "Weak", "Strong", "Strong",
        "Weak", "Weak", "Weak", "Strong", "Strong", "Weak", "Strong",
    ],
}  # fmt: skip
NUMERIC_WEATHER = {
    "Outlook": OUTLOOK,
    "Temperature": [85, 88, 83, 75, 68, 65, 64, 72, 69, 75, 72, 81, 88, 76],
    "Humidity": [85, 90, 86, 80, 65, 70, 65, 95, 70, 80, 60, 75, 60, 75],
    "WindSpeed": [10, 15, 8, 5, 5, 17, 12, 6, 5, 5, 18, 16, 7, 15],
}
HOUSES = {
    "房间数": [3, 4, 2, 3, 4, 3, 3, 2, 1, 4, 3, 5, 3, 2],  # Number of rooms.
    "面积": [85, 88, 83, 75, 68, 65, 64, 72, 69, 75, 72, 81, 88, 76],  # Area in square metres.
    "房龄": [10, 5, 20, 15, 8, 25, 18, 10, 30, 5, 12, 7, 3, 22],  # Age in years.
}
HOUSE_PRICES = [200, 240, 180, 190, 210, 175, 170, 185, 150, 250, 195, 280, 270, 165]  # In 10,000 yuan.

SIZE_LIMITS = {"min_samples_split": 3, "max_depth": 3}
EXAMPLES = {
    "id3_tennis": Example(ID3Classifier(), X=CATEGORICAL_WEATHER, y=PLAY_TENNIS, new_row=None),
    "c45_tennis": Example(
        C45Classifier(textbook=True, **SIZE_LIMITS),
        X=NUMERIC_WEATHER,
        y=PLAY_TENNIS,
        new_row=["Sunny", 80, 90, 12],
    ),
    "cart_tennis": Example(
        CARTClassifier(category_splits="single", **SIZE_LIMITS),
        X=NUMERIC_WEATHER,
        y=PLAY_TENNIS,
        new_row=["Sunny", 80, 90, 12],
    ),
    "cart_house_prices": Example(CARTRegressor(max_depth=4), X=HOUSES, y=HOUSE_PRICES, new_row=[3, 80, 12]),
}


def main() -> None:
    for name, (estimator, X, y, new_row) in EXAMPLES.items():
        estimator.fit(X, y)
        print(f"== {name}")
        print(split_candidates(estimator, X, y))
        print(export_text(estimator))
        if new_row:
            record = dict(zip(X, new_row, strict=True))
            print(f"{new_row} -> {estimator.model_.predict_one(record)}\n")


if __name__ == "__main__":
    main()
