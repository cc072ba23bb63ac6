"""Runs in a sandbox. It serves gRPC on 9090 and server-sent events on 9091.

Each answers in step with its client, so a proxy that held a stream back would stall it.
"""

import queue
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

_events = queue.Queue()


def shout(messages, context):
    for message in messages:
        yield message.upper()
    context.set_trailing_metadata([("farewell", "bye")])


class Events(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        while text := _events.get():
            self.wfile.write(b"data: " + text + b"\n\n")

    def do_POST(self):
        """Send the body as the next event. An empty one ends the stream."""
        _events.put(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(204)
        self.end_headers()


if __name__ == "__main__":
    methods = {"Shout": grpc.stream_stream_rpc_method_handler(shout)}
    service = grpc.method_handlers_generic_handler("test.Echo", methods)
    server = grpc.server(ThreadPoolExecutor(2), handlers=[service])
    server.add_insecure_port("0.0.0.0:9090")
    server.start()
    ThreadingHTTPServer(("0.0.0.0", 9091), Events).serve_forever()
