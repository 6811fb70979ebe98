"""Time the command line against an equivalent pandas and scikit-learn script, start-up included.

python -m benchmarks commands [DATASET NAMES]
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import GLASSTREE_PROGRAM, print_header, print_row, time_interleaved
from benchmarks.workloads import load_dataset

DEFAULT_DATASETS = ("credit_g", "creditcard")
FIT_SCRIPT = """
import pickle, sys
import pandas as pd
from sklearn.tree import DecisionTreeClassifier
X = pd.read_csv(sys.argv[1])
y = X.pop("label")
with open(sys.argv[2], "wb") as file:
    pickle.dump(DecisionTreeClassifier(random_state=0).fit(pd.get_dummies(X), y), file)
"""
PREDICT_SCRIPT = """
import pickle, sys
import pandas as pd
with open(sys.argv[1], "rb") as file:
    model = pickle.load(file)
X = pd.get_dummies(pd.read_csv(sys.argv[2])).reindex(columns=model.feature_names_in_, fill_value=0)
result = pd.DataFrame(model.predict_proba(X), columns=model.classes_).add_prefix("p_")
result.insert(0, "prediction", model.predict(X))
result.to_csv(sys.argv[3], index=False)
"""


def run_process(*arguments):
    subprocess.run(list(map(str, arguments)), check=True, capture_output=True)


run_glasstree = partial(run_process, *GLASSTREE_PROGRAM)
run_script = partial(run_process, sys.executable, "-c")


def compare_with_script(dataset_label, commands, script):
    """Time the values of the dict ``commands`` against the function ``script``, and print a row for each."""
    for command in commands.values():
        command()  # Warm the file cache outside the timer.
    seconds, _ = time_interleaved(commands | {"script": script})
    for name in commands:
        print_row(
            dataset_label,
            f"`{name}`",
            f"{seconds[name]:.2f}",
            f"{seconds['script']:.2f}",
            f"{seconds['script'] / seconds[name]:.1f}x",
        )


def benchmark_dataset(name, directory):
    """The script neither tunes nor evaluates, so only ``fit --no-score`` does the same work."""
    data_path = directory / "data.csv"
    model_path = directory / "model.json"
    pickle_path = directory / "model.pickle"
    output_path = directory / "predictions.csv"
    X, y = load_dataset(name)
    X.assign(label=y).to_csv(data_path, index=False)
    dataset_label = f"{name}, {len(y):,} rows"
    run_script("import pandas, sklearn.tree")  # Caches the script's bytecode.

    fit = partial(run_glasstree, "fit", data_path, "--target", "label")
    fit_commands = {
        "fit --algorithm cart --no-score": partial(
            fit, "--algorithm", "cart", "--no-score", "--out", model_path
        ),
        "fit --algorithm cart": partial(fit, "--algorithm", "cart", "--out", directory / "evaluated.json"),
        "fit": partial(fit, "--out", directory / "tuned.json"),
    }
    compare_with_script(dataset_label, fit_commands, partial(run_script, FIT_SCRIPT, data_path, pickle_path))
    compare_with_script(
        dataset_label,
        {"predict": partial(run_glasstree, "predict", model_path, data_path, "--out", output_path)},
        partial(run_script, PREDICT_SCRIPT, pickle_path, data_path, output_path),
    )


def main(dataset_names, directory):
    # Both sides start from compiled bytecode, as they do after a pip install.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("PYTHONPYCACHEPREFIX", str(directory / "bytecode"))
    seconds, _ = time_interleaved({"help": partial(run_glasstree, "--help")})
    print(f"{os.process_cpu_count()} cores. --help: {seconds['help']:.2f} s\n")
    print_header("Dataset, as CSV", "Command", "glasstree, s", "Script, s", "Speed-up")
    for name in dataset_names or DEFAULT_DATASETS:
        benchmark_dataset(name, directory)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        main(sys.argv[1:], Path(temporary_directory))
