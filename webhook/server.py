"""gunicorn, with one gevent worker. Replicas, not workers, add capacity."""

import os
import sys
from typing import Any

import structlog
from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter

from sandkeeper import logs
from sandkeeper.webhook.settings import Settings

_OPTIONS = {
    "workers": 1,
    "worker_class": "sandkeeper.webhook.drain.DrainingWorker",
    "worker_connections": 4096,
    "keepalive": 120,  # over the API server's 90 s, so that it closes idle connections itself
    "timeout": 120,
    "graceful_timeout": 20,  # with preStop, within a pod's 30 s
    "loglevel": "warning",
    "control_socket_disable": True,
    "certfile": os.devnull,  # turns TLS on; the certificate comes through `ssl_context`
}


class Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tls: Any = None
        super().__init__()

    def load_config(self) -> None:
        own = {"bind": self._settings.bind, "ssl_context": lambda _config, _default: self._tls}
        for key, value in (_OPTIONS | own).items():
            self.cfg.set(key, value)

    def load(self) -> Any:
        from sandkeeper.webhook import worker

        try:
            app, self._tls = worker.start(self._settings)
        except OSError as error:
            structlog.get_logger().error("cannot_start", error=str(error))
            sys.exit(Arbiter.WORKER_BOOT_ERROR)
        return app


def serve(settings: Settings) -> None:
    logs.configure()
    Server(settings).run()
