"""The stand-in's conversion webhook on loopback, which a test can stop and start."""

from ipaddress import ip_address

from cryptography import x509

from tests.takeover import old_crds, stand_in


class Converter:
    def __init__(self, folder):
        self._folder = folder
        bundle = old_crds.write_certificate(folder, x509.IPAddress(ip_address("127.0.0.1")))
        self._server = stand_in.start_webhook(("127.0.0.1", 0), folder)
        url = f"https://127.0.0.1:{self._server.server_port}/convert"
        self.config = {"url": url, "caBundle": bundle}

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def start(self):
        self._server = stand_in.start_webhook(self._server.server_address, self._folder)
