"""Starting the service: bind the socket, register the model, and run Uvicorn."""

import gc
import ipaddress
import logging
import multiprocessing
import os
import socket
from collections.abc import Callable
from functools import partial

import uvicorn
from litestar.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from glasstree.errors import InputError
from glasstree.model.alerts import get_threshold_rule, replace_positive_class
from glasstree.model.serialization import load
from glasstree.parameter_checks import check_integer
from glasstree.service.executor import exit_with_parent
from glasstree.service.scoring.scorer import warm_up_kernels
from glasstree.service.store.database import Store
from glasstree.service.store.model_registry import read_champion, register_model
from glasstree.service.store.settings import get_current_user
from glasstree.service.web.app import create_app
from glasstree.service.web.auth import TOKEN_VARIABLES, Tokens

MIN_EXPOSED_TOKEN_LENGTH = 16  # Required unless the service listens on a loopback address.
MAX_WORKERS = 64


def run_server(
    model_path: str | os.PathLike[str] | None,
    database_url: str | os.PathLike[str],
    *,
    positive: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    worker_count: int = 1,
    print_line: Callable[[str], None] = print,
) -> None:
    """Run the service until the process is interrupted.

    Parameters
    ----------
    model_path : path or None
        A model file to register in the store, which is created if necessary. If None, the store must
        already have a champion.
    database_url : str or path
        The path of a SQLite file, or a ``postgresql://`` URL.
    positive : str or None
        The class to alert on, for a model file without a threshold.
    port : int
        0 selects any free port.
    print_line : callable
        Receives the start-up messages, which include the URL and any generated token.
    """
    check_integer("--workers", worker_count, 1, MAX_WORKERS)
    if model_path is None and positive is not None:
        raise InputError("--positive applies to a model file. Pass MODEL too, or omit --positive.")
    database_url = os.fspath(database_url)
    tokens = Tokens.from_environment()
    # Bind first, so that a second instance started by mistake fails before it modifies the store.
    with create_listener(host, port) as listener:
        if is_exposed(listener):
            check_token_lengths(tokens)
        for message in _prepare_store(database_url, model_path, positive):
            print_line(message)
        warm_up_kernels()  # If the kernels need compiling, that happens before the service is announced.

        print_line(f"Listening on {format_url(host, listener)}")
        for variable, token in zip(TOKEN_VARIABLES, (tokens.full, tokens.scoring), strict=True):
            if not os.environ.get(variable):
                print_line(f"{variable}={token}")
        if is_exposed(listener):
            print_line("The service uses unencrypted HTTP. Run it behind a reverse proxy that provides TLS.")
        run_uvicorn(partial(_create_worker_app, database_url, tokens), listener, worker_count)


def is_exposed(listener: socket.socket) -> bool:
    return not ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def format_url(host: str, listener: socket.socket) -> str:
    url_host = f"[{host}]" if _is_ipv6(host) else host
    return f"http://{url_host}:{listener.getsockname()[1]}"


def _is_ipv6(host: str) -> bool:
    return ":" in host


def create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        # Name resolution errors have negative numbers, which os.strerror does not know.
        error_number = getattr(error, "errno", None) or 0
        cause = os.strerror(error_number) if error_number > 0 else error
        raise InputError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port."
        ) from None
    # Accepted sockets inherit this. Without it, a response's body waits for the delayed ACK of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def check_token_lengths(tokens: Tokens) -> None:
    if min(len(tokens.full), len(tokens.scoring)) < MIN_EXPOSED_TOKEN_LENGTH:
        raise InputError(
            f"When --host is not a loopback address, {' and '.join(TOKEN_VARIABLES)} must have at least "
            f"{MIN_EXPOSED_TOKEN_LENGTH} characters. Lengthen them, or unset them to generate random tokens."
        )


def _prepare_store(
    database_url: str, model_path: str | os.PathLike[str] | None, positive: str | None
) -> list[str]:
    """Register the model at ``model_path``, if any. Return messages that describe what will be served."""
    model = None if model_path is None else load(model_path)
    if model is not None and positive is not None:
        model = replace_positive_class(model, positive)
    file_version = None
    with Store(database_url, create=model is not None) as store:
        if model is not None:
            file_version, _ = register_model(store, model, str(model_path), get_current_user())
        with store.open_connection() as connection:
            settings, champion = read_champion(connection)

    messages = []
    if file_version is not None and file_version != settings.model_version:
        messages.append(
            f"{model_path} is version {file_version}, and is not the champion. "
            "To serve it, promote it on the Models page."
        )
    if rule := get_threshold_rule(champion):
        behavior = f"alerts on {champion.target!r} = {rule.positive!r} from a score of {settings.threshold}"
    else:
        behavior = "gives predictions only"
    messages.append(f"Version {settings.model_version} in {store.display_name} {behavior}.")
    return messages


def run_uvicorn(app_factory: Callable[[], ASGIApp], listener: socket.socket, worker_count: int) -> None:
    config = uvicorn.Config(
        app_factory,
        factory=True,
        workers=worker_count,
        lifespan="on",
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=15,
        timeout_worker_healthcheck=60,  # A worker may have to compile the kernels on its first start.
    )
    if worker_count > 1:
        Multiprocess(config, [listener]).run()
    else:
        uvicorn.Server(config).run([listener])


def _create_worker_app(database_url: str, tokens: Tokens) -> ASGIApp:
    """Create the application. Uvicorn calls this once in each worker process."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    if supervisor := multiprocessing.parent_process():
        exit_with_parent(supervisor.sentinel)
    app = create_app(Store(database_url), tokens)
    gc.freeze()  # Otherwise each full collection would traverse all imported modules and delay requests.
    return app
