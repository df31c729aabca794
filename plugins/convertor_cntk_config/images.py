"""`ImageReader`, which has its settings in one block, and the image deserializers, which list their transforms."""

from __future__ import annotations

from collections.abc import Iterator

from convertor import DataFile
from convertor_cntk_config.blocks import Block, Setting
from convertor_cntk_config.job import Job

_ORDER = ("Crop", "Scale", "Mean", "Transpose")
_TRANSFORMS = (*_ORDER, "Color", "Intensity", "Cast")
_RATIOS = ("sideRatio", "areaRatio", "cropRatio")
_CHOICES = {"interpolations": ("nearest", "linear", "cubic", "lanczos"), "scaleMode": ("fill", "crop", "pad")}
_CENTRE = "--crop RATIO cuts the centre instead"


def add_image_reader(job: Job, reader: Block) -> None:
    image = _only_with(reader, "width")
    layout = job.optional(image, "mbFormat")
    if layout and not layout.is_one_of("nchw", "cudnn", "nhwc", "legacy"):
        raise layout.error(f"must be nchw or nhwc, not {layout.text!r}")
    transforms = dict.fromkeys(_TRANSFORMS, image)
    if layout and layout.is_one_of("nhwc", "legacy"):
        del transforms["Transpose"]
    _add(job, reader, "image-map", image, _only_with(reader, "labelDim"), transforms)


def add_image_deserializer(job: Job, deserializer: Block, format: str) -> None:
    inputs = deserializer.block(deserializer.require("input"))
    image, transforms = _only_with(inputs, "transforms"), dict[str, Block]()
    for transform in image.require("transforms").blocks():
        type = transform.require("type")
        name = next((each for each in _TRANSFORMS if type.is_one_of(each)), None)
        if name is None:
            raise type.refusal(f"the transforms are {', '.join(_TRANSFORMS)}")
        last = next((each for each in reversed(transforms) if each in _ORDER), None)
        if last and name in _ORDER and _ORDER.index(name) <= _ORDER.index(last):
            raise type.refusal(f"it follows {last}, but the order must be {', '.join(_ORDER)}")
        transforms[name] = transform
    _add(job, deserializer, format, image, _only_with(inputs, "labelDim"), transforms)


def _only_with(block: Block, key: str) -> Block:
    found = [each for each in block.children() if each.own(key)]
    if len(found) != 1:
        raise block.error(f"must have one block with {key}, but has {len(found)}")
    return found[0]


def _add(job: Job, reader: Block, format: str, image: Block, label: Block, transforms: dict[str, Block]) -> None:
    job.refuse(reader, "multiViewCrop", "each image is scored once, not in ten views", Setting.boolean)
    options = {"mbFormat": "nchw" if "Transpose" in transforms else "nhwc"}
    if crop := transforms.get("Crop"):
        options |= _crop(job, crop)
    if scale := transforms.get("Scale"):
        options |= _scale(job, scale)
        if options["channels"] != "1":
            job.refuse(reader, "grayscale", f"the image has {options['channels']} channels", Setting.boolean)
    for setting in _colour_changes(job, transforms):
        job.augmentation(setting)
    if (mean := transforms.get("Mean")) and "mean" not in job.overridden:
        job.mean = job.optional_path(mean, "meanFile")
    streams = {image.name: "image", label.name: "label"}
    job.files.append(DataFile(job.data_path(reader, "file"), format, options, streams=streams))
    job.label_sizes[label.name] = label.require("labelDim").integer(1)


def _crop(job: Job, crop: Block) -> dict[str, str]:
    """A flag that gives a size replaces the whole crop."""
    if any(key.casefold() in job.overridden for key in (*_RATIOS, "cropSize", "crop")):
        return {}
    type, flip, jitter = (job.optional(crop, key) for key in ("cropType", "hflip", "jitterType"))
    if type and type.is_one_of("randomSide", "randomArea", "random"):
        job.augmentation(type, _CENTRE)
    elif type and not type.is_one_of("center"):
        raise type.refusal("only the centre can be cut", _CENTRE)
    if flip and flip.boolean():
        job.augmentation(flip, "--reader hflip=false turns it off")
    if (size := job.optional(crop, "cropSize")) and all(size.numbers()):
        return {"cropSize": ":".join(f"{each:g}" for each in size.numbers())}
    jitters, options = jitter is not None and not jitter.is_one_of("none"), dict[str, str]()
    for key in _RATIOS:
        if (ratio := job.optional(crop, key)) and any(bounds := ratio.numbers()):
            if not 0 < bounds[0] <= bounds[-1] <= 1:
                raise ratio.error(f"must be above 0 and at most 1, not {ratio.text}")
            if options:
                raise ratio.error(f"cannot be given together with {next(iter(options))}")
            options[key] = str(bounds[-1] if jitters else bounds[0])
            if jitters and bounds[0] != bounds[-1]:
                job.augmentation(ratio, _CENTRE)
                if key == "areaRatio":  # A square of the largest area may not fit.
                    options = {"sideRatio": "1"}
    if (aspect := job.optional(crop, "aspectRatio")) and set(aspect.numbers()[: 2 if jitters else 1]) != {1}:
        job.augmentation(aspect, _CENTRE)
    return options


def _scale(job: Job, scale: Block) -> dict[str, str]:
    options = {key: str(scale.require(key).integer(1)) for key in ("width", "height", "channels")}
    for key, choices in _CHOICES.items():
        if setting := job.optional(scale, key):
            if not setting.is_one_of(*choices):
                raise setting.refusal(f"it must be one of {', '.join(choices)}")
            options[key] = setting.text.lower()
    if value := job.optional(scale, "padValue"):
        options["padValue"] = str(value.integer(-1))
    return options


def _colour_changes(job: Job, transforms: dict[str, Block]) -> Iterator[Setting]:
    settings = []
    if color := transforms.get("Color"):
        settings += [job.optional(color, f"{kind}Radius") for kind in ("brightness", "contrast", "saturation")]
    if (intensity := transforms.get("Intensity")) and job.optional(intensity, "intensityFile"):
        settings.append(job.optional(intensity, "intensityStdDev"))
    return (each for each in settings if each and any(number for number, _ in each.schedule()))
