"""Where CNTK's parser takes a text at all, the expected values are the ones that it gives."""

import pytest

import convertor
from convertor import ConvertorError
from plugins.cntk_config.helpers import INPUT, ctf, file_of, opened


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f'Test = {{\n action = "eval"\n reader = {{ file = " b c.txt " ; {INPUT} }}\n}}', "b c.txt"),
        (f"TEST=[Action=EVAL,READER=[FILE=b,{INPUT}]]\nCOMMAND=test", "b"),
        (f"Test=[|action=test|reader=[!file=a;b!{INPUT}]]", "a;b"),
        (f"Test =\n{{\naction=test\nreader=\n[file=b;{INPUT}]}}", "b"),
        ("# file=x\nd=one # two\n" + ctf("$D$#3"), "one#3"),
        ("a=$B$/x\nb=$c$$c$\nc=z\n" + ctf("$a$/$ 1"), "zz/x/$ 1"),
        ("d=first\n" + ctf("$d$") + "d=last", "last"),
        (ctf("$d$", more="d=inner"), "inner"),
        ("d=outer\n" + ctf("$d$", more="d=inner"), "outer"),
        (f"file=top\nTest=[action=test;file=near;reader=[{INPUT}]]", "near"),
        (f"reader=[{INPUT}]\nfile=top\nTest=[action=test;file=near]", "near"),
        (f"r={{file=$d$;{INPUT}}}\nd=b\nTest=[action=test;reader=$r$]", "b"),
        (f'extra="file=b;{INPUT}"\nTest=[action=test;reader=[$extra$]]', "b"),
        (f"d={{type=CNTKTextFormatDeserializer;file=b;{INPUT}}}\nTest=[action=test;reader=[deserializers=($d$)]]", "b"),
        (ctf() + "Test=[reader=[file=b]]", "b"),
        (ctf() + f"Test={{action=test;reader=[file=b;{INPUT}]}}", "b"),
        (ctf(more='BrainScriptNetworkBuilder={include "$none$/gone.bs"\nf(x)=Fail("]")\n}'), "a.ctf"),
        ("deviceId=$DeviceId$\n" + ctf("sub\\b"), "sub/b"),
    ],
)
def test_what_a_text_means(tmp_path, text, expected):
    assert file_of(tmp_path, text) == expected


def test_a_block_in_braces_replaces_the_earlier_one(tmp_path):
    with pytest.raises(ConvertorError, match="line 2: reader has no setting input"):
        file_of(tmp_path, ctf() + "Test={action=test;reader={file=b}}")


def test_a_variable_that_an_outer_one_hides_gets_a_warning(tmp_path):
    file_of(tmp_path, "d=outer\n" + ctf("$d$", more="d=inner"), report=(report := convertor.Report()))
    assert "as in CNTK, $d$ comes from" in report.warnings[0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["D=b"], "b/a"),
        (["d=x", "d = Program Files (x86), old"], "Program Files (x86), old/a"),
        (['d="b"'], "b/a"),
        (["d=$e$;e=b"], "b/a"),
        (["Test=[reader=[file=b]]"], "b"),
        (["command=Other"], "other"),
        (["configFile=more.cntk"], "more/a"),
    ],
)
def test_set_works_as_cntks_command_line(tmp_path, settings, expected):
    (tmp_path / "more.cntk").write_text("d=more")
    report, text = convertor.Report(), "command=Test\nd=.\n" + ctf("$d$/a") + ctf("other", "Other", "write")
    assert file_of(tmp_path, text, *settings, report=report) == expected
    assert [each for each in report.warnings if not each.startswith("--set d=$e$")] == []


@pytest.mark.parametrize("setting", ["datadri=b", "file=b", "Tset=[reader=[file=b]]", "Test=[file=b]"])
def test_a_setting_without_effect_gets_a_warning(tmp_path, setting):
    assert file_of(tmp_path, ctf(), setting, report=(report := convertor.Report())) == "a.ctf"
    assert [each.partition(":")[0] for each in report.warnings] == [f"--set {setting}"]


@pytest.mark.parametrize("line", ["include=sub/b.cntk", 'include "sub\\b.cntk"', "include = sub/c.cntk+$s$/b.cntk"])
def test_includes(tmp_path, line):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/b.cntk").write_text("include=c.cntk\nd=b\ninclude=c.cntk")
    (tmp_path / "sub/c.cntk").write_text("d=c\n" + ctf("$d$"))
    assert file_of(tmp_path, f"d=a\n{line}", "s=sub") == "b"


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\t # größe\r\n").encode(),
    ],
)
def test_a_config_as_windows_saves_it(tmp_path, saved):
    assert file_of(tmp_path, saved("command=Test\nd=b\n" + ctf("$d$"))) == "b"


def test_paths_as_owners_have_them(tmp_path, monkeypatch):
    for folder in ("config/Data", "work/own"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "Test.txt").touch()
    monkeypatch.chdir(tmp_path / "work")

    def found(file, *settings):
        return opened(tmp_path / "config", ctf(file), *settings).data(training=False).job.files[0].path

    for written in ("Data\\Test.txt", "data/TEST.txt", "gone/../Data/Test.txt", "D:\\old\\Data\\Test.txt"):
        assert found(written).samefile(tmp_path / "config/Data/Test.txt")
    assert found("own/Test.txt").samefile("own/Test.txt")
    assert found("Test.txt", "currentDirectory=own").samefile("own/Test.txt")


DOUBLING = "v0=xx\n" + "".join(f"v{n + 1}=$v{n}$$v{n}$\n" for n in range(45))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("command=Test\nTest=[\nreader=[\n]", r"line 2: this \[ is never closed"),
        ("command=Test\nTest=[\nx=(\n]", r"line 4: \] does not close the \( of .*line 3"),
        ('command=Test\nx="a\n', 'line 2: a " is never closed'),
        ("command=Tset\n" + ctf(), "line 1: there is no command 'Tset'"),
        ("\n" + ctf("$d$"), r"line 2: the variable \$d\$ is not defined"),
        ("d=$D$\n" + ctf("$d$"), r"line 1: the variable \$D\$ is not defined"),
        ("a=$b$/\nb=$a$/\n" + ctf("$a$"), "a depends on itself: a -> b -> a"),
        (DOUBLING + ctf("$v45$"), "over the limit of 1 MiB"),
        ("".join(f"v{n}=$v{n + 1}$\n" for n in range(999)) + ctf("$v0$"), "limit of 50 variables"),
        ("command=T\nT=" + "[" * 9999, "line 2: brackets are nested deeper than the limit of 100"),
        ("include=a.cntk", "line 1: the includes form a cycle"),
        ("Test=[action=test\ninclude=./a.cntk]", "line 2: the includes form a cycle"),
        ("\ninclude=gone.cntk", "line 2: cannot read .*gone.cntk"),
        (ctf().replace("dim=2", "\ndim=two"), "line 2: dim must be a number, not 'two'"),
        ("Test=[action=test;reader=3]", "reader must be a block"),
        (ctf().encode("utf-16"), "it is not UTF-8 text"),
        (f"{ctf()}# größe".encode("cp1252"), "it is not UTF-8 text, at .*# gr"),
        ("0 |x 1 2", "it is in no known config format"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_configs(tmp_path, text, message):
    with pytest.raises(ConvertorError, match=message) as caught:
        file_of(tmp_path, text)
    assert caught.value.message.startswith(str(tmp_path / "a.cntk"))


def test_variables_that_multiply_nothing_take_no_time(tmp_path):
    assert file_of(tmp_path, DOUBLING.replace("xx", '""') + ctf("a$v45$")) == "a"


def test_the_limit_on_includes(tmp_path):
    for number in range(102):
        (tmp_path / f"{number}").write_text(f"include={number + 1}")
    with pytest.raises(ConvertorError, match="limit of 100 files"):
        file_of(tmp_path, "include=0")
