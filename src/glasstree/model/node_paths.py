"""Node paths: ``root``, or the branches taken from the root, counted from 1, as in ``2.1``."""

from glasstree.model.tree import Tree

ROOT_PATH = "root"


def join_paths(path: str, relative_path: str) -> str:
    """Return the path of the node at ``relative_path`` in the subtree at ``path``."""
    return ".".join(part for part in (path, relative_path) if part != ROOT_PATH) or ROOT_PATH


def is_in_subtree(path: str, subtree_path: str) -> bool:
    return subtree_path == ROOT_PATH or f"{path}.".startswith(f"{subtree_path}.")


def list_node_paths(tree: Tree) -> list[str]:
    """Return each node's path."""
    paths = [ROOT_PATH]
    child_counts = [0] * tree.node_count
    for parent in tree.parent.tolist()[1:]:
        child_counts[parent] += 1
        paths.append(join_paths(paths[parent], str(child_counts[parent])))
    return paths
