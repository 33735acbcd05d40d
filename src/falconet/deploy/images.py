"""Emits the checks on a caller's image, and its translation into the photo kernel's request."""

from falconet.compiler.code import Value
from falconet.compiler.request import Colours, Request
from falconet.deploy.function import Function
from falconet.deploy.interface import LONGEST_SIDE, Error, Format, Image

# The bytes from one pixel to the next, the offsets of red, green and blue, and the bytes from one
# chroma sample to the next. A camera's frame reaches the rest of the kernel as RGB.
_LAYOUTS = {
    Format.RGB: (3, 0, 1, 2, 0),
    Format.BGR: (3, 2, 1, 0, 0),
    Format.RGBA: (4, 0, 1, 2, 0),
    Format.BGRA: (4, 2, 1, 0, 0),
    Format.GREY: (1, 0, 0, 0, 0),
    Format.NV12: (3, 0, 1, 2, 2),
    Format.NV21: (3, 0, 1, 2, 2),
    Format.I420: (3, 0, 1, 2, 1),
}
_FIELDS = (Request.PIXEL_STRIDE, Request.RED, Request.GREEN, Request.BLUE, Request.CHROMA_STEP)


def image_request(code: Function, pointer: Value) -> dict[Request, Value]:
    image = code.fields(Image, pointer)
    width, height, stride, format = (image[x] for x in ("width", "height", "stride", "format"))
    code.refuse(
        Error.IMAGE,
        code.is_null(image["pixels"]),
        code.is_outside(width, 1, LONGEST_SIDE),
        code.is_outside(height, 1, LONGEST_SIDE),
        code.is_outside(format, 0, max(Format)),
    )
    request = {
        field: code.choose(format, [_LAYOUTS[x][column] for x in Format])
        for column, field in enumerate(_FIELDS)
    }
    is_camera = request[Request.CHROMA_STEP] > 0
    pixel_bytes = code.select(is_camera, width.like(1), request[Request.PIXEL_STRIDE])
    code.refuse(Error.IMAGE, stride < width * pixel_bytes)
    return (
        request
        | _chroma(code, image, request[Request.CHROMA_STEP])
        | {
            Request.PIXELS: image["pixels"],
            Request.WIDTH: width,
            Request.HEIGHT: height,
            Request.ROW_STRIDE: stride,
        }
    )


def _chroma(code: Function, image: dict[str, Value], step: Value) -> dict[Request, Value]:
    """Other formats leave these fields unread, so a caller need not set them."""

    def halved(name: str) -> Value:
        return (image[name] + 1) >> 1

    def given(name: str, otherwise: Value) -> Value:
        return code.select(code.is_null(image[name]), otherwise, image[name])

    stride = image["chroma_stride"]
    stride = code.select(stride.equals(0), halved("stride") * step, stride)
    with code.when(step > 0):
        code.refuse(
            Error.IMAGE,
            stride < halved("width") * step,
            code.is_outside(image["colours"], 0, max(Colours)),
        )
    first = given("chroma", image["pixels"] + image["stride"] * image["height"])
    second = code.select(
        step.equals(1), given("chroma_v", first + stride * halved("height")), first + 1
    )
    v_first = image["format"].equals(Format.NV21)
    return {
        Request.U: code.select(v_first, second, first),
        Request.V: code.select(v_first, first, second),
        Request.CHROMA_STRIDE: stride,
        Request.COLOURS: image["colours"],
    }
