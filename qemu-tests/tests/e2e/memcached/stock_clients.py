"""Uses a tenant through two stock clients: stock_clients.py HOST:PORT HOST:LOGIN_PORT USER PASSWORD"""

import sys

import bmemcached
from pymemcache.client.base import Client

bound, login, user, password = sys.argv[1:]
large = bytes(range(256)) * 4096

text = Client(bound, default_noreply=False)
assert text.set("a", b"1") and not text.add("a", b"2")
assert text.incr("a", 41) == 42
assert text.set_many({"b": b"\r\n", "large": large}) == []
assert text.get_many(["a", "absent", "b", "large"]) == {"a": b"42", "b": b"\r\n", "large": large}
_, token = text.gets("a")
assert text.cas("a", b"7", token) is True and text.cas("a", b"8", token) is False
assert text.touch("b", -1) and text.get("b") is None
assert text.version() == b"1.6.18" and text.stats()[b"get_hits"] >= 4

binary = bmemcached.Client([login], user, password)
assert binary.incr("a", 1) == 8
assert binary.set("object", {"x": [1, 2]}) and binary.get("object") == {"x": [1, 2]}
assert binary.set_multi({"c": "text", "d": b"5"}) == []
assert binary.get_multi(["c", "absent", "d"]) == {"c": "text", "d": b"5"}
_, token = binary.gets("c")
assert binary.cas("c", "new", token) and not binary.cas("c", "newer", token)
assert text.get("c") == b"new"
assert binary.delete("c") and binary.get("c") is None
assert binary.stats()[login]["version"] == b"1.6.18"
assert binary.flush_all(0) and text.get("a") is None

try:
    bmemcached.Client([login], user, "0" * 64).get("a")
except bmemcached.exceptions.MemcachedException:
    print("passed")
