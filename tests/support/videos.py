"""Small video files with known frames, and reading one back without Falconet."""

from fractions import Fraction

import av

from benchmarks.loopback import marked


def write_video(path, pictures=12, times=None, codec="h264", options=None, prepare=None):
    """`pictures` may be a count of numbered ones. `times` are in milliseconds, 40 apart if none."""
    pictures = [*map(marked, range(pictures))] if isinstance(pictures, int) else pictures
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", options=options) as container:
        stream = container.add_stream(codec, 25)
        stream.height, stream.width, _ = pictures[0].shape
        stream.pix_fmt = "yuv444p" if stream.width % 2 else "yuv420p"
        stream.thread_count = 1
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for index, pixels in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = times[index] if times else 40 * index, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def decoded(path):
    with av.open(f"file:{path}") as container:
        return list(container.decode(video=0))
