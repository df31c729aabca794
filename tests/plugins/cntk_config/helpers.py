import convertor
from convertor.conversion.configs.reading import read_config

INPUT = "input=[x=[dim=2;format=dense]]"


def ctf(file="a.ctf", name="Test", action="test", more=""):
    return f"{name}=[action={action};{more};reader=[file={file};{INPUT}]]\n"


def opened(folder, text, *settings, report=None):
    (folder / "a.cntk").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_config(folder / "a.cntk", settings, report or convertor.Report())


def file_of(folder, text, *settings, training=False, report=None):
    """The first data file, relative to the config."""
    job = opened(folder, text, *settings, report=report).data(training=training).job
    return job.files[0].path.relative_to(folder).as_posix()
