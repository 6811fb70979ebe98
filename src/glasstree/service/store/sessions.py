"""Login sessions. Only a digest of each cookie is stored, so a copy of the store grants no access."""

from sqlalchemy import delete, insert, select

from glasstree.service.store.database import SECONDS_PER_HOUR, Store
from glasstree.service.store.tables import sessions

SESSION_DURATION_SECONDS = 12 * SECONDS_PER_HOUR


def create_session(store: Store, digest: str, user_name: str) -> None:
    """Store a new session, and delete all expired ones."""
    now = store.clock()
    expires_at = now + SESSION_DURATION_SECONDS
    with store.begin_transaction() as connection:
        connection.execute(delete(sessions).where(sessions.c.expires_at <= now))
        connection.execute(insert(sessions).values(digest=digest, user_name=user_name, expires_at=expires_at))


def find_session_user(store: Store, digest: str) -> str | None:
    """Return the session's user name, or None if the session does not exist or has expired."""
    is_active = sessions.c.expires_at > store.clock()
    query = select(sessions.c.user_name).where(sessions.c.digest == digest, is_active)
    with store.open_connection() as connection:
        user_name: str | None = connection.scalar(query)
    return user_name


def delete_session(store: Store, digest: str) -> None:
    with store.begin_transaction() as connection:
        connection.execute(delete(sessions).where(sessions.c.digest == digest))
