"""Why a call failed. Each protocol puts the same message and status in its own form."""

import errno
import json

# The codes are Connect's, and so are their statuses, except where the SDKs know a better one.
_STATUSES = {
    "invalid_argument": 400,
    "failed_precondition": 400,
    "unauthenticated": 401,
    "permission_denied": 403,
    "not_found": 404,
    "already_exists": 409,
    "resource_exhausted": 429,
    "internal": 500,
    "unimplemented": 501,
    "deadline_exceeded": 504,
}
_CODES: dict[int | None, str] = {
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.ENOENT: "not_found",
    errno.ENOTDIR: "not_found",
    **dict.fromkeys(
        (errno.E2BIG, errno.EEXIST, errno.EINVAL, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG),
        "invalid_argument",
    ),
    **dict.fromkeys((errno.ENOEXEC, errno.ENOTEMPTY, errno.ENOTSUP), "invalid_argument"),
    **dict.fromkeys((errno.EAGAIN, errno.EMFILE, errno.ENOMEM), "resource_exhausted"),
}
_SHOWN_CHARACTERS = 200


class Failure(Exception):
    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.code, self.status = code, status or _STATUSES[code]


def invalid(message: str) -> Failure:
    return Failure("invalid_argument", message)


def as_failure(error: Failure | OSError) -> Failure:
    if isinstance(error, Failure):
        return error
    cause = error.strerror or str(error)
    message = f"{quoted(error.filename)}: {cause}" if isinstance(error.filename, str) else cause
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Failure("internal", f"{message}; delete files, or use a larger volume", 507)
    return Failure(_CODES.get(error.errno, "internal"), message)


def quoted(text: str) -> str:
    shown = json.dumps(text[:_SHOWN_CHARACTERS], ensure_ascii=False)
    return shown + ("..." if len(text) > _SHOWN_CHARACTERS else "")
