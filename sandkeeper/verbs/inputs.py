"""The `--file`, `--secret` and `--env` of `sandkeeper claim`.

No error here quotes a file's content or a variable's value, since either may be a credential.
"""

import base64
import os
import secrets
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sandkeeper.policies import keys
from sandkeeper.policies.claims import files
from sandkeeper.policies.kinds import Claim, Sandbox, View
from sandkeeper.policies.objects import Obj, compact
from sandkeeper.verbs import text
from sandkeeper.verbs.cluster import Cluster, Failure, checked

_MOST_FILES = 64
_USUAL_MODE = 0o644
# A file's bytes, or the fields with which a claim gives or names them.
Source = bytes | Obj


@dataclass(frozen=True)
class Inputs:
    local_files: list[str]
    from_secrets: list[str]
    variables: list[str]
    inline: bool

    def add_to(self, cluster: Cluster, claim: Obj) -> Obj | None:
        """Fill in the claim's `env` and `files`, and return the Secret that it must then own."""
        for word in (*self.local_files, *self.from_secrets, *self.variables):
            if any("\ud800" <= letter <= "\udfff" for letter in word):
                raise Failure("the arguments of --file, --secret and --env must be UTF-8 text")
        sources = [_local(word, inline=self.inline) for word in self.local_files]
        for word in self.from_secrets:
            sources += _from_secret(cluster, claim, word)
        called = f"claim-files-{secrets.token_hex(8)}"
        entries, private = [], {}
        for number, (entry, source) in enumerate(sources):
            if isinstance(source, bytes):
                # A path need not be a valid key of a Secret.
                private[f"file-{number}"] = source
                source = _reference(called, f"file-{number}")
            entries.append(entry | source)
        claim["spec"] |= compact({"files": entries, "env": _variables(self.variables)})
        _check(cluster, claim, sum(map(len, private.values())))
        return _secret(cluster, called, private) if private else None


def _check(cluster: Cluster, claim: Obj, private_bytes: int) -> None:
    """Refuse what the controller would, before the claim has used up a warm sandbox."""
    if (number := len(claim["spec"].get("files", ()))) > _MOST_FILES:
        raise Failure(f"{number} files are over the limit of {_MOST_FILES}; send an archive")
    if private_bytes > files.MAX_BYTES:
        raise Failure(f"the files are over {files.MAX_BYTES} bytes in all; upload some once Ready")
    if faults := list(files.faults(Claim(claim))):
        raise Failure("\n".join(map(str, faults)))
    for doubt in files.doubts(Claim(claim)):
        cluster.warn(str(doubt))


def _variables(words: list[str]) -> list[Obj]:
    """Where a name is given twice, the later value counts."""
    if not all(word.find("=") > 0 for word in words):
        raise Failure("--env takes KEY=VALUE")
    values = dict(word.split("=", 1) for word in words)
    return [{"name": key, "value": value} for key, value in values.items()]


def _local(word: str, *, inline: bool) -> tuple[Obj, Source]:
    path, _, local = word.partition("=")
    if not (path and local):
        raise Failure(f"--file {word!r}: write PATH=LOCAL, the path in the sandbox and then here")
    try:
        with Path(local).expanduser().open("rb") as file:
            content, found = file.read(files.MAX_BYTES + 1), os.fstat(file.fileno())
    except (OSError, RuntimeError) as error:  # the second is for an unknown ~user
        raise Failure(f"--file {word!r}: {getattr(error, 'strerror', error)}") from None
    if len(content) > files.MAX_BYTES:
        raise Failure(f"--file {word!r}: it is over {files.MAX_BYTES} bytes; upload it once Ready")
    # A pipe's mode says nothing of its content. The container's user will own the file.
    mode = found.st_mode & 0o777 | stat.S_IRUSR if stat.S_ISREG(found.st_mode) else _USUAL_MODE
    entry: Obj = {"path": path} if mode == _USUAL_MODE else {"path": path, "mode": mode}
    try:
        return entry, {"value": content.decode()} if inline else content
    except UnicodeDecodeError:
        raise Failure(
            f"--file {word!r}: only UTF-8 text can stand in a claim; omit --inline"
        ) from None


def _from_secret(cluster: Cluster, claim: Obj, word: str) -> Iterator[tuple[Obj, Source]]:
    """Name a Secret that is offered to the claim, and copy one that is not.

    An annotation that offered it would outlast the claim, and serve anybody's next claim of that
    name. A copy is only what the user could read and pass to `--file` anyway.
    """
    path, _, reference = word.rpartition("=")
    called, _, key = reference.partition("/")
    if "=" in word and not (path and key):
        raise Failure("--secret takes NAME, NAME/KEY or PATH=NAME/KEY")
    checked(called, "Secret's name")
    with cluster.if_allowed("the Secret"):
        secret = cluster.find("Secret", called)
        if not secret:
            raise Failure(f'no Secret "{called}" in namespace "{cluster.namespace}"')
        data = secret.get("data", {})
        if not data or (key and key not in data):
            raise Failure(f'Secret "{called}" lacks that key; it has {", ".join(data) or "none"}')
        if not (offered := _is_offered(secret, claim)):
            text.tell(f'The claim gets a copy of Secret "{called}", which is not offered to it')
        for each in [key] if key else data:
            yield (
                {"path": path or each},
                _reference(called, each) if offered else base64.b64decode(data[each]),
            )
        return
    if not key:
        raise Failure(f'you may not read Secret "{called}", so name its key: --secret {called}/KEY')
    yield {"path": path or key}, _reference(called, key)


def _is_offered(secret: View, claim: Obj) -> bool:
    """Ask as the controller will, although the claim has no UID or Sandbox yet."""
    unstored = Claim(claim)
    bound = {"metadata": {"annotations": {keys.BOUND_FROM: unstored.pool_name}}}
    return files.is_offered(secret, unstored, Sandbox(bound))


def _reference(called: str, key: str) -> Obj:
    return {"secretKeyRef": {"name": called, "key": key}}


def _secret(cluster: Cluster, called: str, content: dict[str, bytes]) -> Obj:
    if not cluster.may("create", "secrets"):
        raise Failure(
            f'you may not create the Secret that would hold the files in "{cluster.namespace}"; '
            "with --inline, --file puts text in the claim, where whoever reads claims sees it"
        )
    data = {key: base64.b64encode(value).decode() for key, value in content.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": called}, "data": data}
