"""A network camera on loopback: RTSP (RFC 2326) with a password, and H.264 over the same connection."""

import base64
import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress
from fractions import Fraction
from itertools import count

import av
from films import numbered

FPS = 50
PASSWORD = "s3cret-word"
DESCRIPTION = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
    "a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:picture\r\n"
)


class Camera(socketserver.ThreadingTCPServer):
    """`sent` counts frames. Clear `is_on` to hang up on every viewer, and to turn new ones away."""

    daemon_threads = True

    def __init__(self, draw=numbered):
        super().__init__(("127.0.0.1", 0), _Viewer)
        self.draw, self.sent, self.viewers, self.is_on, self.is_frozen = draw, 0, 0, True, False
        self.name = f"rtsp://127.0.0.1:{self.server_address[1]}"
        self.address = self.name.replace("//", f"//admin:{PASSWORD}@") + f"/live?token={PASSWORD}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.is_on = False
        self.shutdown()
        self.server_close()


class _Viewer(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        credentials = base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
        while self.server.is_on and (request := self.rfile.readline().split()):
            lines = iter(lambda: self.rfile.readline().decode().strip(), "")
            headers = dict(line.split(": ", 1) for line in lines)
            if headers.get("Authorization") != f"Basic {credentials}":
                self.reply("401 Unauthorized", headers, 'WWW-Authenticate: Basic realm="camera"')
            elif request[0] == b"DESCRIBE":
                self.reply("200 OK", headers, "Content-Type: application/sdp", DESCRIPTION)
            else:
                self.reply("200 OK", headers, "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1")
                if request[0] == b"PLAY":
                    self.server.viewers += 1
                    with suppress(OSError):
                        self.play()
                    self.server.viewers -= 1
                    return

    def reply(self, status, asked, headers, body=""):
        head = f"RTSP/1.0 {status}\r\nCSeq: {asked['CSeq']}\r\n{headers}\r\nContent-Length: {len(body)}"
        self.wfile.write(f"{head}\r\n\r\n{body}".encode())

    def play(self):
        encoder = av.CodecContext.create("libx264", "w")
        encoder.height, encoder.width, _ = self.server.draw(0).shape
        encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, FPS), 1
        encoder.options = {"preset": "ultrafast", "tune": "zerolatency", "g": "10"}
        sequence, began = count(), time.monotonic()
        for index in count():
            time.sleep(max(0, began + index / FPS - time.monotonic()))
            if not self.server.is_on:
                return self.connection.shutdown(socket.SHUT_RDWR)
            if self.server.is_frozen:
                continue
            frame = av.VideoFrame.from_ndarray(self.server.draw(self.server.sent))
            frame.pts = index
            [packet] = encoder.encode(frame)
            units = [unit.rstrip(b"\0") for unit in bytes(packet).split(b"\0\0\1")[1:]]
            for left, unit in zip(reversed(range(len(units))), units, strict=True):
                kind = 96 if left else 96 | 0x80  # the high bit marks a frame's last packet
                rtp = (
                    struct.pack(">BBHII", 0x80, kind, next(sequence) % 2**16, index * 90000 // FPS, 1) + unit
                )
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(rtp)) + rtp)
            self.server.sent += 1
        return None
