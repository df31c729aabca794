"""Images as data: the map file of CNTK's image reader, a folder, or one image."""

import re
from collections.abc import Callable

import convertor

ENDINGS = "bmp|gif|jpe?g|png|p[bgp]m|tiff?|webp"
_IMAGE = re.compile(rb"\x89PNG|\xff\xd8\xff|BM.{4}\0{4}|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP|P[1-6]\s+[\d#]", re.DOTALL)
# The first line names an image, or else is a path, a tab and a class.
_MAP = re.compile(
    rf"(?i)(\xef\xbb\xbf)?\s*([^\0\r\n|]*\.({ENDINGS})\b|[^\0\r\n|]*[/\\][^\0\r\n|\t]*\t\d+[ \t]*(\r|\n|\Z))".encode()
)


@convertor.hookimpl
def register_data_formats(register: Callable[[convertor.DataFormat], None]) -> None:
    register(
        convertor.DataFormat(
            "images",
            description="One image, or a folder of images",
            sniff=lambda head: _IMAGE.match(head) is not None,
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
