"""S3 on loopback: moto, behind a layer that fails as it is told to."""

import socket
import threading
from contextlib import suppress

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server


def refusal(status, code):
    return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status)


def dropped(request):
    """The client gets no answer."""
    with suppress(OSError):
        request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
    return Response()


def key_of(request):
    """The key that a request is about, or the prefix that it lists."""
    return request.path[1:].partition("/")[2] or request.args.get("prefix", "")


class S3Server:
    """`fault(request)` gives the response, or None to let moto answer."""

    def __init__(self):
        self.port, self.fault = 0, lambda request: None
        self._moto = DomainDispatcherApplication(create_backend_app)

    def start(self):
        self._server = make_server("127.0.0.1", self.port, self._serve, threaded=True)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        return Response.from_app(self._moto, request.environ, buffered=True)

    def _serve(self, environ, start_response):
        return (self.fault(Request(environ)) or self._moto)(environ, start_response)
