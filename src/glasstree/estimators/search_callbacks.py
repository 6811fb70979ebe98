"""Call scikit-learn's fit callbacks for the same tasks as ``GridSearchCV`` does."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from sklearn.callback import CallbackContext
from sklearn.model_selection import GridSearchCV

from glasstree.array_types import Array
from glasstree.estimators.sklearn_internals import has_callbacks, take_parameter_rows, take_rows


@dataclass(frozen=True, eq=False)
class SearchCallbacks:
    """The callbacks of ``search``, with the data that they receive. ``metadata`` is keyed by hook name."""

    search: GridSearchCV
    X: object
    y: object
    metadata: Mapping[str, Mapping[str, object]]

    @contextmanager
    def report_task(self, context: CallbackContext) -> Iterator[None]:
        """Call the begin hook on entry, and the end hook on an exit without an error."""
        arguments = {"estimator": self.search, "X": self.X, "y": self.y}
        context.call_on_fit_task_begin(**arguments, metadata=self.metadata["on_fit_task_begin"])
        yield
        context.call_on_fit_task_end(**arguments, metadata=self.metadata["on_fit_task_end"])

    def take_rows(self, row_indices: Array) -> SearchCallbacks:
        metadata = {
            hook: take_parameter_rows(self.y, parameters, row_indices)
            for hook, parameters in self.metadata.items()
        }
        X, y = take_rows(self.X, row_indices), take_rows(self.y, row_indices)
        return SearchCallbacks(self.search, X, y, metadata)


class EvaluationTasks:
    """A task for each candidate and split. Without callbacks, it holds no data and reports nothing."""

    def __init__(
        self,
        callbacks: SearchCallbacks,
        search_context: CallbackContext,
        candidate_count: int,
        splits: Sequence[tuple[Array, Array]],
    ) -> None:
        self._callbacks = callbacks if has_callbacks(callbacks.search) else None
        self._train_indices = [train for train, _ in splits] if self._callbacks else []
        self._contexts = [
            search_context.subcontext(task_name="candidate-split-evaluation", task_id=task_id)
            for task_id in range(candidate_count * len(self._train_indices))
        ]

    @contextmanager
    def report_candidates(self, candidate_indices: Sequence[int], split_index: int) -> Iterator[None]:
        """Begin and end the tasks of candidates that are evaluated together, because they share a tree."""
        with ExitStack() as stack:
            if self._callbacks:
                callbacks = self._callbacks.take_rows(self._train_indices[split_index])
                for candidate_index in candidate_indices:
                    context = self._contexts[candidate_index * len(self._train_indices) + split_index]
                    stack.enter_context(callbacks.report_task(context))
            yield
