"""Why the gateway does not pass a request on. The SDKs act on the status alone."""

STATUSES = {
    "BadRequest": 400,
    "Unauthenticated": 401,
    "Forbidden": 403,
    "ForeignOrigin": 403,
    "NotFound": 404,
    "Suspended": 409,
    "TooManyHeld": 429,
    "TooManyOpen": 429,
    "Unreachable": 502,
    "ClusterUnavailable": 503,
    "Timeout": 504,
}
GRPC_STATUSES = {400: 3, 401: 16, 403: 7, 404: 5, 409: 9, 429: 8, 502: 14, 503: 14, 504: 4}


class Refusal(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason, self.status = reason, STATUSES[reason]
