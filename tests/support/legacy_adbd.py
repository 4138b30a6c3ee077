"""legacy_adbd.py PORT ADBD_PORT: stands before a real adbd, and greets in its place without features, as an old one does."""

import contextlib
import socket
import struct
import sys
import threading


def forward(source, sink):
    with contextlib.suppress(OSError), source.makefile("rb") as stream:
        while len(header := stream.read(24)) == 24:
            command, first, second, length, _, magic = struct.unpack("<4s5I", header)
            payload = stream.read(length)
            if command == b"CNXN" and payload.startswith(b"device::"):
                payload = b"device::"
                header = struct.pack("<4s5I", command, first, second, len(payload), sum(payload), magic)
            sink.sendall(header + payload)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener:
    while True:
        host = listener.accept()[0]
        try:
            device = socket.create_connection(("127.0.0.1", int(sys.argv[2])))
        except OSError:
            host.close()
            continue
        for ends in [(host, device), (device, host)]:
            ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=forward, args=ends, daemon=True).start()
