"""Devices, as in a build of CNTK without GPU support."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from typing import NoReturn

from convertor.compat.errors import Explained


class DeviceKind(IntEnum):
    CPU = 0
    GPU = 1


class DeviceDescriptor(Explained):
    def id(self) -> int:
        return 0

    def type(self) -> int:
        return DeviceKind.CPU.value

    def is_locked(self) -> bool:
        return False

    @staticmethod
    def cpu_device() -> DeviceDescriptor:
        return cpu()

    @staticmethod
    def gpu_device(device_id: int) -> NoReturn:
        gpu(device_id)

    @staticmethod
    def all_devices() -> tuple[DeviceDescriptor, ...]:
        return all_devices()

    @staticmethod
    def use_default_device() -> DeviceDescriptor:
        return cpu()

    @staticmethod
    def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
        return try_set_default_device(new_default_device)

    def __repr__(self) -> str:
        return "CPU"


_CPU = DeviceDescriptor()


def cpu() -> DeviceDescriptor:
    return _CPU


def gpu(device_id: int) -> NoReturn:
    """Programs catch this error to fall back on the CPU."""
    raise ValueError(f"Specified GPU device id ({device_id}) is invalid: convertor.compat runs on the CPU")


def all_devices() -> tuple[DeviceDescriptor, ...]:
    return (_CPU,)


def use_default_device() -> DeviceDescriptor:
    return _CPU


def try_set_default_device(new_default_device: DeviceDescriptor, acquire_device_lock: bool = False) -> bool:
    return new_default_device is _CPU


def set_excluded_devices(excluded_devices: Iterable[DeviceDescriptor]) -> None:
    if _CPU in excluded_devices:
        raise ValueError("the CPU is the only device, so it cannot be excluded")


def get_gpu_properties(device: DeviceDescriptor) -> NoReturn:
    raise ValueError("the CPU has no GPU properties")
