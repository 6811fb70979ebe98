"""Grow a tree on several threads. The main thread splits the large nodes, and the others take whole subtrees.

A thread that has no subtree shares the features of the main thread's node.
"""

from glasstree.kernels.engine.buffers import ThreadBuffers
from glasstree.kernels.engine.grower import INITIALIZE_NODE, NODE_TOO_LARGE, TREE_COMPLETE
from glasstree.learn.assembly import assemble_tree
from glasstree.learn.grower_config import GrowerConfig
from glasstree.learn.presort import PreparedFeatures
from glasstree.learn.subtree_grower import Subtree, SubtreeGrower, allocate_thread_buffers
from glasstree.model.tree import Tree
from glasstree.parallel import JobQueue, ThreadPool
from glasstree.progress import ProgressCallback

# With less work (rows times features), waking a thread costs more than it saves.
MIN_VALUES_PER_THREAD = 25_000
MIN_VALUES_PER_SUBTREE = 500  # The main thread grows a smaller subtree itself.
SUBTREES_PER_THREAD = 3
CHUNKS_PER_THREAD = 3


def grow_tree(
    features: PreparedFeatures,
    config: GrowerConfig,
    thread_pool: ThreadPool,
    overwrite_features: bool,
    on_progress: ProgressCallback | None = None,
) -> Tree:
    """Return the unpruned tree. With ``overwrite_features``, ``features`` cannot be used again."""
    main_grower = SubtreeGrower.for_root(features, config, overwrite_features)
    row_count = main_grower.next_row_count
    feature_count = len(features.feature_info)
    total_weight = main_grower.rows.weights[:row_count].sum() if on_progress else 1.0
    growers = [main_grower]

    def report_progress() -> None:
        if on_progress:
            on_progress(min(1.0, sum(grower.counters.finished_weight for grower in growers) / total_weight))

    thread_count = thread_pool.thread_count
    max_subtree_rows = max(
        row_count // (SUBTREES_PER_THREAD * thread_count), MIN_VALUES_PER_THREAD // feature_count
    )
    if thread_count == 1 or row_count <= max_subtree_rows:
        while main_grower.grow_nodes() != TREE_COMPLETE:
            report_progress()
        return assemble_tree(features, config, [main_grower.tree])

    parameters = main_grower.inputs.parameters[0]
    thread_buffers = [main_grower.scratch]
    thread_buffers += [
        allocate_thread_buffers(main_grower.inputs, row_count) for _ in range(thread_count - 1)
    ]
    subtree_growers = [
        SubtreeGrower(
            main_grower.inputs,
            max_subtree_rows,
            allocate_thread_buffers(main_grower.inputs, max_subtree_rows),
        )
        for _ in range(thread_count)
    ]
    growers += subtree_growers

    def grow_subtree(thread_index: int, subtree: Subtree) -> None:
        subtree_grower = subtree_growers[thread_index]
        subtree_grower.start_subtree(subtree)
        while subtree_grower.grow_nodes() != TREE_COMPLETE and not thread_pool.is_cancelled:
            report_progress()
        report_progress()

    subtrees = JobQueue(thread_pool, grow_subtree)
    queued_row_count = 0
    # Best-first growth must process nodes in one order, so there the main thread grows the small ones too.
    max_main_rows = max_subtree_rows if parameters.is_best_first else 1
    while (status := main_grower.grow_nodes(max_main_rows)) != TREE_COMPLETE:
        if status == NODE_TOO_LARGE:
            node_row_count = main_grower.next_row_count
            if node_row_count > max_subtree_rows:
                _split_node_in_parallel(main_grower, thread_pool, thread_buffers)
            elif node_row_count * feature_count > MIN_VALUES_PER_SUBTREE:
                subtrees.add_jobs([main_grower.pop_subtree()])
                queued_row_count += node_row_count
            else:
                main_grower.grow_nodes(node_row_count)
        # Fractional routing copies rows, so bound the memory that they hold.
        if queued_row_count > row_count:
            subtrees.finish_jobs()
            queued_row_count = 0
        report_progress()
    subtrees.finish_jobs()
    return assemble_tree(features, config, [grower.tree for grower in growers])


def _split_node_in_parallel(
    main_grower: SubtreeGrower, thread_pool: ThreadPool, thread_buffers: list[ThreadBuffers]
) -> None:
    """Run the steps of the next node, dividing each per-feature step among the threads."""
    max_chunk_count = min(len(main_grower.inputs.features), CHUNKS_PER_THREAD * thread_pool.thread_count)
    next_step = INITIALIZE_NODE

    def run_chunk(thread_index: int, chunk_index: int) -> None:
        nonlocal next_step
        next_step = main_grower.run_step(step, chunk_index, chunk_count, thread_buffers[thread_index])

    while True:
        step = next_step
        chunk_count = min(
            max_chunk_count, main_grower.estimate_shared_work(step) // (2 * MIN_VALUES_PER_THREAD)
        )
        if chunk_count > 1:
            thread_pool.run_jobs(run_chunk, range(chunk_count))  # Every chunk returns the same next step.
        else:
            next_step = main_grower.run_step(step)
        if next_step == INITIALIZE_NODE:
            return
