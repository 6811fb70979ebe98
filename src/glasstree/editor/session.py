"""An editing session: an editor whose edits are on disk before they are acknowledged."""

import copy
import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, structs

from glasstree.atomic_write import write_atomically
from glasstree.editor.tree_editor import TreeEditor
from glasstree.errors import InputError
from glasstree.evaluate.metrics_report import MetricsReport
from glasstree.model.metadata import Edit
from glasstree.model.serialization import save, serialize_model
from glasstree.translation import translate

JOURNAL_SUFFIX = ".edits"


class StaleRevisionError(InputError):
    """The request was based on a tree that has since changed."""


class Journal(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The file beside the model, from which a session resumes. Do not rename the attributes."""

    version: Literal[1]
    fingerprint: str  # Of the rows, the constraints and the starting model.
    revision: int = 0
    edits: tuple[Edit, ...] = ()
    undone_edits: tuple[Edit, ...] = ()
    saved_edits: tuple[Edit, ...] | None = None
    is_test_reused: bool = False  # Whether the test rows have scored more than one tree.


@dataclass(frozen=True, eq=False)
class SessionState:
    """A snapshot. Nothing edits its ``editor``, so any thread may read it."""

    editor: TreeEditor
    journal: Journal
    test_report: MetricsReport | None = None  # Only while the current tree is the one that was just saved.


def get_journal_path(model_path: Path) -> Path:
    return model_path.with_name(model_path.name + JOURNAL_SUFFIX)


class EditingSession:
    """Resumes from the journal of ``model_path``, if there is one. ``editor`` must have no edits yet."""

    def __init__(self, editor: TreeEditor, model_path: Path) -> None:
        self.model_path = model_path
        self.journal_path = get_journal_path(model_path)
        self._lock = threading.Lock()
        self._journal_bytes = self._read_journal()
        journal = Journal(version=1, fingerprint=_compute_fingerprint(editor))
        if self._journal_bytes is not None:
            journal = self._decode_journal(self._journal_bytes, journal.fingerprint)
            for edit in (*journal.edits, *journal.undone_edits):
                getattr(editor, edit.method)(edit.path, **edit.arguments)
            for _ in journal.undone_edits:
                editor.undo()
        self.state = SessionState(editor, journal)

    def apply_change(self, revision: int, change: Callable[[TreeEditor], object]) -> SessionState:
        """Call ``change`` on the editor of ``revision``. If it or the write fails, nothing changes."""
        with self._lock:
            self._check_revision(revision)
            editor = copy.copy(self.state.editor)
            change(editor)
            journal = structs.replace(
                self.state.journal,
                revision=revision + 1,
                edits=editor.edits,
                undone_edits=editor.undone_edits,
            )
            self._write_journal(journal)
            self.state = SessionState(editor, journal)
            return self.state

    def save_model(self, revision: int) -> SessionState:
        """Write the model of ``revision``, and only then score it on the test rows."""
        with self._lock:
            self._check_revision(revision)
            editor, journal = self.state.editor, self.state.journal
            save(editor.model, self.model_path)
            is_test_reused = journal.is_test_reused or journal.saved_edits not in (None, journal.edits)
            journal = structs.replace(journal, saved_edits=journal.edits, is_test_reused=is_test_reused)
            self._write_journal(journal)
            self.state = SessionState(editor, journal, editor.evaluate_model("test"))
            return self.state

    def _check_revision(self, revision: int) -> None:
        if revision != self.state.journal.revision:
            raise StaleRevisionError(
                translate("The tree was changed in another tab. Check it, and repeat your edit.")
            )
        if self._read_journal() != self._journal_bytes:
            raise InputError(
                translate(
                    "Another program changed {journal_path}. Stop any other glasstree edit with the same "
                    "--out, and restart this one.",
                    journal_path=self.journal_path,
                )
            )

    def _read_journal(self) -> bytes | None:
        try:
            return self.journal_path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(
                translate(
                    "Cannot read {journal_path}: {strerror}. Choose another --out.",
                    journal_path=self.journal_path,
                    strerror=error.strerror,
                )
            ) from None

    def _decode_journal(self, data: bytes, fingerprint: str) -> Journal:
        try:
            journal = msgspec.json.decode(data, type=Journal)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InputError(
                translate(
                    "{journal_path} is damaged: {error}. Delete it, or choose another --out.",
                    journal_path=self.journal_path,
                    error=error,
                )
            ) from None
        if journal.fingerprint != fingerprint:
            raise InputError(
                translate(
                    "{journal_path} holds edits for other rows, options or another starting model. To "
                    "resume them, repeat the earlier command. To start again, delete that file or choose "
                    "another --out.",
                    journal_path=self.journal_path,
                )
            )
        return journal

    def _write_journal(self, journal: Journal) -> None:
        data = msgspec.json.encode(journal)
        with write_atomically(self.journal_path) as temporary_path:
            temporary_path.write_bytes(data)
        self._journal_bytes = data


def _compute_fingerprint(editor: TreeEditor) -> str:
    """Hash the starting model, which describes the training rows, with the constraints."""
    constraints = msgspec.json.encode(editor.constraints, order="sorted")
    return hashlib.sha256(serialize_model(editor.model) + constraints).hexdigest()
