"""Time the tree editor on creditcard: python -m benchmarks editor."""

import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

from benchmarks.harness import print_header, print_row
from benchmarks.workloads import load_dataset
from glasstree import TreeEditor
from glasstree.editor.session import EditingSession
from glasstree.editor.web.responses import serialize_state
from glasstree.model.node_paths import list_node_paths

RUN_COUNT = 3


def measure_seconds(function):
    """Return the elapsed time and the CPU time of one call."""
    start_time, start_cpu_time = perf_counter(), process_time()
    function()
    return perf_counter() - start_time, process_time() - start_cpu_time


def print_timing(name, functions):
    elapsed_seconds, cpu_seconds = min(map(measure_seconds, functions))
    print_row(name, f"{elapsed_seconds:.3f} s", f"{cpu_seconds:.3f} s")


def main(directory):
    X, y = load_dataset("creditcard")
    first_feature, second_feature = X.columns[14], X.columns[4]
    print_header("Operation", "Elapsed", "CPU")
    TreeEditor(X[::20], y[::20]).list_candidates()  # Loads the kernels.
    editors = [TreeEditor(X, y) for _ in range(RUN_COUNT)]
    print_timing(
        f"List the root's candidates, {len(X):,} rows, first call", [e.list_candidates for e in editors]
    )
    editor = editors[0]
    print_timing("The same, later calls", [editor.list_candidates] * RUN_COUNT)

    def split_and_evaluate():
        edited = copy.copy(editor)
        edited.split_node("root", first_feature, -4)
        edited.evaluate_model("training")

    print_timing("Split the root, and evaluate on all rows", [split_and_evaluate] * RUN_COUNT)

    X.assign(label=y).to_parquet(directory / "creditcard.parquet")
    editor = TreeEditor.from_file(directory / "creditcard.parquet", "label")
    editor.grow_subtree("root", algorithm="cart", max_leaf_nodes=10)
    session = EditingSession(editor, directory / "model.json")
    tree = editor.model.tree
    path = list_node_paths(tree)[(tree.row_count * tree.is_leaf).argmax()]

    def handle_edit_request():
        revision = session.state.journal.revision
        state = session.apply_change(
            revision, lambda editor: editor.split_node(path, second_feature, revision / 10)
        )
        serialize_state(state, session.model_path)

    print_timing(
        "One edit in the page, 11 leaves: journal, metrics, segments, drawing",
        [handle_edit_request] * RUN_COUNT,
    )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
