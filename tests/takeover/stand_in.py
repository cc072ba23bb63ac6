"""A stand-in for agent-sandbox's process: it converts old records, and it holds the Lease.

This file also runs alone, in a pod: stand_in.py CERTIFICATE_FOLDER
"""

import json
import signal
import ssl
import sys
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAMESPACE = "agent-sandbox-system"
LEASE = "a3317529.agent-sandbox.x-k8s.io"
HOLDER = "agent-sandbox-controller_0"


def convert(obj, api_version):
    spec, to_new = obj["spec"], api_version.endswith("v1beta1")
    if obj["kind"] == "Sandbox" and to_new:
        spec["operatingMode"] = "Running" if spec.pop("replicas", 1) else "Suspended"
    elif obj["kind"] == "Sandbox":
        spec["replicas"] = int(spec.pop("operatingMode", "Running") == "Running")
    elif obj["kind"] == "SandboxClaim" and to_new:
        spec.pop("sandboxTemplateRef", None)
        spec["warmPoolRef"] = {"name": spec.pop("warmpool")}
    elif obj["kind"] == "SandboxClaim":
        spec["warmpool"] = spec.pop("warmPoolRef")["name"]
    return obj | {"apiVersion": api_version}


class Converter(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        review["response"] = {
            "uid": request["uid"],
            "result": {"status": "Success"},
            "convertedObjects": [
                convert(obj, request["desiredAPIVersion"]) for obj in request["objects"]
            ],
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())

    def log_message(self, *_):
        """The API server's errors say all there is to say."""


def start_webhook(address, folder):
    server = ThreadingHTTPServer(address, Converter)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    return server


def held_lease(seconds):
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": LEASE, "namespace": NAMESPACE},
        "spec": {
            "holderIdentity": HOLDER,
            "leaseDurationSeconds": seconds,
            "renewTime": datetime.now(UTC).isoformat(timespec="microseconds"),
        },
    }


def hold_lease():
    from kubernetes import client, config

    config.load_incluster_config()
    leases = ("coordination.k8s.io", "v1", NAMESPACE, "leases")
    while True:
        client.CustomObjectsApi().patch_namespaced_custom_object(
            *leases,
            LEASE,
            held_lease(600),  # long, so that a starved machine does not hand it over
            field_manager="agent-sandbox-controller",
            force=True,
            _content_type="application/apply-patch+yaml",
        )
        time.sleep(1)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # process 1 ignores it otherwise
    start_webhook(("", 9443), sys.argv[1])
    hold_lease()
