"""Small videos of the kinds that cameras and editors write, made with FFmpeg's own encoders."""

from fractions import Fraction

import av
import numpy as np

SIZE = (64, 48)


def numbered(index):
    """A textured picture whose top left corner's grey level is 10 times its number, from 0 to 24."""
    pixels = np.random.default_rng(index).integers(60, 200, (SIZE[1], SIZE[0], 3), np.uint8)
    pixels[:16, :16] = index % 25 * 10
    return pixels


def number_of(image):
    return round(image.getpixel((6, 6))[1] / 10)


def film(path, times=12, *, codec="libx264", draw=numbered, options=None, prepare=None, beep=None, **more):
    """`times` are seconds, or count frames at 10 a second. `beep` is a sound codec and a time to beep at."""
    times = [index / 10 for index in range(times)] if isinstance(times, int) else times
    tick = Fraction(1, 10 if path.suffix in (".avi", ".h264") else 1000)
    with av.open(path, "w", container_options=more.pop("muxing", {})) as container:
        height, width, _ = draw(0).shape
        video = container.add_stream(codec, 10, options, width=width, height=height, time_base=tick)
        video.cctx.pix_fmt = more.pop("pixels", "yuvj420p" if codec == "mjpeg" else "yuv420p")
        layout = more.pop("layout", "mono")
        if prepare:
            prepare(video)
        sound = container.add_stream(beep[0], 48000, layout=layout) if beep else None
        for index, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(draw(index)).reformat(format=video.cctx.pix_fmt, **more)
            frame.pts, frame.time_base = round(time / tick), tick
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        if sound:
            clock = np.arange(round((times[-1] + 0.1) * 48000)) / 48000
            samples = np.sin(clock * 2 * np.pi * 880) * ((clock >= beep[1]) & (clock < beep[1] + 0.1)) / 2
            frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            container.mux(sound.encode(frame) + sound.encode(None))
    return path


def beep_time(path):
    """Seconds from the first picture to the first loud sample."""
    with av.open(path) as container:
        start = next(container.decode(video=0)).time
    with av.open(path) as container:
        for frame in container.decode(audio=0):
            if (loud := np.flatnonzero(np.abs(frame.to_ndarray()[0]) > 0.1)).size:
                return frame.time + loud[0] / frame.sample_rate - start
    return None


def packets(path):
    """Each video packet's place and length in the file, in bytes."""
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def overwrite(path, start, length, value=0):
    content = bytearray(path.read_bytes())
    content[start : start + length] = bytes([value]) * length
    path.write_bytes(content)
    return path
