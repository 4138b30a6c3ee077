"""unready_adbd.py PORT MOOD: answers the adb server's greeting as a device does that is `locked` or `mute`."""

import socket
import struct
import sys


def packet(command, first, second, payload):
    code = int.from_bytes(command, "little")
    return struct.pack("<6I", code, first, second, len(payload), sum(payload), code ^ 0xFFFFFFFF) + payload


ANSWERS = {
    "locked": packet(b"AUTH", 1, 0, bytes(20)),
    "mute": b"",
}

with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener:
    while True:
        with listener.accept()[0] as peer, peer.makefile("rb") as stream:
            while header := stream.read(24):
                command, kind, _, length = struct.unpack("<4s3I8x", header)
                stream.read(length)
                # A locked device shows the key that it is offered last on its screen, and waits.
                if (command, kind) != (b"AUTH", 3):
                    peer.sendall(ANSWERS[sys.argv[2]])
