"""Calls a Skelf extension through pymemcache: call.py HOST:PORT ROUTE NAME.FUNCTION ARGUMENTS"""

import sys
import uuid

from pymemcache.client.base import Client


def call(client: Client, route: str, function: str, arguments: bytes) -> bytes:
    """Runs the function once, on the server that holds the keys tagged {route}."""
    key = f"call:{{{route}}}:{uuid.uuid4().hex}"
    # After a timeout it is safe to repeat this set, with the same key.
    client.set(key, function.encode() + b"\n" + arguments, noreply=False)
    result: bytes = client.get(key, b"unknown\n")
    status, _, reply = result.partition(b"\n")
    if status != b"ok":
        raise RuntimeError(f"{status.decode()}: {reply.decode(errors='replace')}")
    return reply


if __name__ == "__main__":
    address, route, function, arguments = sys.argv[1:]
    sys.stdout.buffer.write(call(Client(address), route, function, arguments.encode()))
