"""A minimal HTTP/2 client, for tests that observe connection-level frames. It never acknowledges a ping."""

import socket
import struct

HEADERS, SETTINGS, PING, GOAWAY = 1, 4, 6, 7
NO_ERROR = 0
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_END_STREAM_AND_HEADERS = 0x5
_HPACK_STATUS_200 = 0x88


class Http2Connection:
    def __init__(self, hub):
        self._authority, self._next_stream_id = hub.address, 1
        self._socket = socket.create_connection(("127.0.0.1", hub.port), timeout=60)
        self._reader = self._socket.makefile("rb")
        self._socket.sendall(_PREFACE)
        self._send_frame(SETTINGS, 0, 0, b"")

    def assert_get_succeeds(self, path):
        headers = {":method": "GET", ":scheme": "http", ":authority": self._authority, ":path": path}
        # HPACK literals without indexing. Each length must be below 127.
        header_block = b"".join(
            b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in header) for header in headers.items()
        )
        self._send_frame(HEADERS, _END_STREAM_AND_HEADERS, self._next_stream_id, header_block)
        self._next_stream_id += 2
        assert self.read_frame(HEADERS)[0] == _HPACK_STATUS_200

    def read_frame(self, frame_type):
        """Returns the payload of the next frame of `frame_type`."""
        payload = next((payload for found_type, payload in self.iter_frames() if found_type == frame_type), None)
        assert payload is not None, f"the connection closed before a frame of type {frame_type}"
        return payload

    def read_goaway_code(self):
        return int.from_bytes(self.read_frame(GOAWAY)[4:8])

    def iter_frames(self):
        """Yields the type and payload of each frame until the connection closes."""
        while frame_header := self._reader.read(9):
            yield frame_header[3], self._reader.read(int.from_bytes(frame_header[:3]))

    def close(self):
        self._reader.close()
        self._socket.close()

    def _send_frame(self, frame_type, flags, stream_id, payload):
        self._socket.sendall(len(payload).to_bytes(3) + struct.pack(">BBI", frame_type, flags, stream_id) + payload)
