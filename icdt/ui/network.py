"""The address that the server listens on."""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv6Address, ip_address

from icdt.errors import InputError
from icdt.settings import check_range

DEFAULT_HOST = "127.0.0.1"
LOOPBACK_HOSTS = (DEFAULT_HOST, "[::1]", "localhost")
MAX_PORT_ATTEMPTS = 100


def normalise_host(host: str) -> str:
    """Return `host` as it appears in a URL: lower case, with an IPv6 address in brackets."""
    with suppress(ValueError):
        return f"[{IPv6Address(host.strip('[]'))}]"
    return host.lower()


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


def find_free_port(host: str, first_port: int) -> int:
    """Return the first port that is free on `host` and on 127.0.0.1, which Gradio also binds."""
    check_range("The port", first_port, 1, 65535, is_integer=True)
    ports = range(first_port, min(first_port + MAX_PORT_ATTEMPTS, 65536))
    for port in ports:
        try:
            _probe_port(host, port)
            _probe_port(DEFAULT_HOST, port)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise InputError(
                    f"--host {host} is not an address that this machine can listen on."
                ) from error
        else:
            return port
    raise InputError(f"Ports {ports[0]} to {ports[-1]} on {host} are all in use or reserved.")


def _probe_port(host: str, port: int) -> None:
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    socket.create_server((host.strip("[]"), port), family=family).close()


@contextmanager
def bypass_proxies() -> Iterator[None]:
    """Disable proxies temporarily. Hub downloads and the browser need them afterwards."""
    previous = os.environ.get("no_proxy")
    os.environ["no_proxy"] = "*"  # The lower-case name takes precedence.
    try:
        yield
    finally:
        del os.environ["no_proxy"]
        if previous is not None:
            os.environ["no_proxy"] = previous
