"""Images as data: the map files of CNTK's image readers, a folder, or one image."""

from __future__ import annotations

import re
from collections.abc import Callable

import convertor

# Some of these cannot be read. They are listed so that such an image is an error, and is not left out of a folder.
ENDINGS = "avif|bmp|dib|exr|gif|hei[cf]|jfif?|jif|jp[2e]|jpe?g|jxl|pjp(?:eg)?|png|p[bfgnp]m|ras|tga|tiff?|webp"
_IMAGE = re.compile(rb"(?s)\x89PNG|\xff\xd8\xff|BM.{4}\0{4}|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|P[1-6]\s+[\d#]")
# The first line names an image, or else is a path, a tab and a class.
_MAP = re.compile(
    rf"(?i)(\xef\xbb\xbf)?\s*([^\0\r\n|]*\.({ENDINGS})\b|[^\0\r\n|]*[/\\][^\0\r\n|\t]*\t\d+[ \t]*(\r|\n|\Z))".encode()
)
# A class and the start of an encoded image, optionally after a key.
_BASE64_MAP = re.compile(
    rb"(\xef\xbb\xbf)?\s*([^\t\r\n]*\t)?\d+\t(iVBORw|/9j/|Qk|R0lGOD|SUkq|TU0A|UklGR|UD)[A-Za-z0-9+/]{12}"
)
_OPTIONS = "convertor:ImageOptions"


def is_image(head: bytes) -> bool:
    return _IMAGE.match(head) is not None


@convertor.hookimpl
def register_data_formats(register: Callable[[convertor.DataFormat], None]) -> None:
    register(
        convertor.DataFormat(
            "images",
            description="One image, or a folder of images",
            sniff=is_image,
            reader="convertor_images.reader:read_images",
            folders=True,
            options=_OPTIONS,
        )
    )
    register(
        convertor.DataFormat(
            "image-map",
            description="A list of images and their classes, as for CNTK's image reader",
            sniff=lambda head: _MAP.match(head[:4096]) is not None and not _BASE64_MAP.match(head[:4096]),
            reader="convertor_images.reader:read_map",
            options=_OPTIONS,
        )
    )
    register(
        convertor.DataFormat(
            "image-base64",
            description="Classes and images in base64, as for CNTK's Base64ImageDeserializer",
            sniff=lambda head: _BASE64_MAP.match(head[:4096]) is not None,
            reader="convertor_images.reader:read_base64",
            options=_OPTIONS,
            fallback=True,
        )
    )
