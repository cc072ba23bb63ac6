"""Where a kind lives in the API, and how its objects are named in memory."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

Obj = dict[str, Any]
Key = tuple[str, str]  # namespace ("" for cluster-scoped kinds), name


def key_of(obj: Obj) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def version_of(obj: Obj) -> int:
    """Resource versions of one kind are ordered as integers."""
    return int(obj["metadata"]["resourceVersion"])


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        """With no name, the path of the collection. Raises ValueError for what cannot be a name."""
        if name and not is_path_segment(name):
            raise ValueError(f"{name[:80]!r} is not the name of a {self.kind}")
        root = "/apis/" if "/" in self.api_version else "/api/"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        tail = f"/{quote(name, safe='')}" if name else ""
        return f"{root}{self.api_version}{scope}/{self.plural}{tail}"


def is_path_segment(name: str) -> bool:
    """Whether a URL with this name in it can only mean the object of that name."""
    return name not in ("", ".", "..") and len(name) <= 253 and not {"/", "%"} & set(name)


def namespace_in(path: str) -> str:
    """The namespace that an API path is about, or "" for the whole cluster."""
    return path.partition("/namespaces/")[2].partition("/")[0]


def merge_patch(old: Obj, new: Obj) -> Obj:
    """The JSON merge patch (RFC 7386) that turns `old` into `new`."""
    patch: Obj = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        before = old.get(key)
        if isinstance(value, dict) and isinstance(before, dict):
            if value is not before and (inner := merge_patch(before, value)):
                patch[key] = inner
        elif value != before:
            patch[key] = value
    return patch
