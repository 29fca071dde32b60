"""A TCP proxy on loopback that holds all data back, as a long link would."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from queue import SimpleQueue


@contextmanager
def far_away(port, round_trip):
    """Yields a port that leads to `port`, for one connection. Bandwidth is not limited."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _in_background(_serve, listener, port, round_trip / 2)
        yield listener.getsockname()[1]


def _serve(listener, port, delay):
    near = listener.accept()[0]
    # The handshake takes a round trip of its own.
    time.sleep(2 * delay)
    with near, socket.create_connection(("127.0.0.1", port)) as far:
        senders = []
        for source, sink in ((near, far), (far, near)):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            queue = SimpleQueue()
            _in_background(_receive, source, queue, delay)
            senders.append(_in_background(_send, sink, queue))
        for sender in senders:
            sender.join()


def _receive(source, queue, delay):
    with suppress(OSError):
        while data := source.recv(1 << 20):
            queue.put((time.monotonic() + delay, data))
    queue.put(None)


def _send(sink, queue):
    with suppress(OSError):
        for due, data in iter(queue.get, None):
            time.sleep(max(0, due - time.monotonic()))
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def _in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
