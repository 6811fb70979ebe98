# /// script
# requires-python = "==3.13.*"
# dependencies = ["obliquetree>=1.1"]
# ///
"""Fit obliquetree for libraries.py. Requests and responses are pickles on standard input and output.

The first request holds the data. Each "fit" request returns the seconds that one fit took. Any other request
returns the last tree's leaf count and predictions, and ends the process.
"""

import pickle
import sys
from time import perf_counter

import numpy as np
import obliquetree


def send_response(value):
    pickle.dump(value, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def main():
    class_count, parameters, X, y, sample_weight = pickle.load(sys.stdin.buffer)
    estimator_class = obliquetree.Classifier if class_count else obliquetree.Regressor
    send_response("ready")
    while pickle.load(sys.stdin.buffer) == "fit":
        start_time = perf_counter()
        tree = estimator_class(**parameters).fit(X, y, sample_weight)
        send_response(perf_counter() - start_time)
    predictions = tree.predict_proba(X) if class_count else tree.predict(X)
    send_response((len(np.unique(tree.apply(X))), predictions))


if __name__ == "__main__":
    main()
