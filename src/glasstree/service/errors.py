"""The service's exceptions and its logger.

Each exception maps to one HTTP status. The command line prints its message.
"""

import logging
import traceback

from glasstree.errors import GlasstreeError, InputError

logger = logging.getLogger("glasstree")


class NotFoundError(InputError):
    """The requested decision or model version does not exist (404)."""


class ConflictError(InputError):
    """The request is valid, but conflicts with the stored state (409)."""


class TooLargeError(InputError):
    """The request body exceeds a size limit (413)."""


class UnavailableError(GlasstreeError):
    """The database is unreachable, full or too slow, or the background process has exited (503).

    The request itself may be valid, so this is not an ``InputError``. The message never contains a stored
    value, so it is safe to log.
    """


def log_unexpected_error(error: BaseException) -> None:
    """Log the exception's type and traceback, but not its message, which could contain feature values."""
    logger.error("%s, at:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
