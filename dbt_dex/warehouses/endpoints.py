"""Tells whether two spellings of a host and a port mean one server."""

import re
import socket
from contextlib import suppress
from ipaddress import ip_address
from itertools import product

_HERE = "localhost"


def endpoint(hosts: str, port: object) -> str:
    """`host:port`, spelled one way. A driver may take several hosts, split by commas."""
    return f"{','.join(sorted(map(_plain, hosts.split(','))))}:{port or ''}"


def same_endpoint(ours: str, theirs: str) -> bool:
    """On another machine any port counts, since a pooler listens beside its server."""
    (our_hosts, _, our_port), (their_hosts, _, their_port) = ours.rpartition(":"), theirs.rpartition(":")
    for pair in product(our_hosts.split(","), their_hosts.split(",")):
        shared = {pair[0]} if pair[0] == pair[1] else _addresses(pair[0]) & _addresses(pair[1])
        if shared - {_HERE} or (shared and our_port == their_port):
            return True
    return False


def _plain(host: str) -> str:
    host = host.strip().lower()
    if host.startswith(("/", "@")) or not host:  # A Unix socket, which is also the default.
        return _HERE
    host = re.sub(r"^\w+://|/.*", "", host).strip("[]").rstrip(".")
    with suppress(ValueError):
        address = ip_address(host)
        return _HERE if address.is_loopback or address.is_unspecified else str(address)
    return re.sub(r"^([^.]+)-pooler(?=\.)", r"\1", host)  # As Neon names its poolers.


def _addresses(host: str) -> set[str]:
    with suppress(OSError, UnicodeError):
        return {host} if host == _HERE else {_plain(str(found[4][0])) for found in socket.getaddrinfo(host, None)}
    return {host}
