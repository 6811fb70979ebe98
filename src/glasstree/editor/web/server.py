"""Starting the editor: bind the socket, open the session, and run Uvicorn."""

import os
from collections.abc import Callable
from functools import partial
from urllib.parse import quote

from glasstree.editor.session import EditingSession
from glasstree.editor.web.app import create_app
from glasstree.editor.web.responses import list_node_candidates
from glasstree.model.node_paths import ROOT_PATH
from glasstree.service.server import check_token_lengths, create_listener, format_url, is_exposed, run_uvicorn
from glasstree.service.web.auth import TOKEN_VARIABLES, Tokens
from glasstree.translation import translate


def run_editor_server(
    open_session: Callable[[], EditingSession], host: str, port: int, print_line: Callable[[str], None]
) -> None:
    """Serve the page until the process is interrupted. ``print_line`` receives the URL."""
    tokens = Tokens.from_environment()
    with create_listener(host, port) as listener:
        if is_exposed(listener):
            check_token_lengths(tokens)
            print_line(
                translate(
                    "The editor uses unencrypted HTTP. Run it behind a reverse proxy that provides TLS."
                )
            )
        session = open_session()
        # A browser never sends a URL's fragment, so the token reaches no log. The user's own is not printed.
        fragment = "" if os.environ.get(TOKEN_VARIABLES[0]) else f"/#{quote(tokens.full)}"
        print_line(
            translate(
                "Open {host}{fragment} in a browser. Press Ctrl-C to stop.",
                host=format_url(host, listener),
                fragment=fragment,
            )
        )
        # This sorts every feature, while the user is still opening the page that needs the result.
        list_node_candidates(session.state, ROOT_PATH)
        run_uvicorn(partial(create_app, session, tokens), listener, worker_count=1)
