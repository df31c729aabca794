"""Images as data: the map file of CNTK's image reader, a folder, or one image."""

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
        )
    )
    register(
        convertor.DataFormat(
            "image-map",
            description="A list of images and their classes, as for CNTK's image reader",
            sniff=lambda head: _MAP.match(head[:4096]) is not None,
            reader="convertor_images.reader:read_map",
        )
    )
