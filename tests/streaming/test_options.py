"""Options and settings. Expected bytes follow Hadoop's manual and source."""

import shutil
import zlib
from pathlib import Path

import pytest

from aiomr.errors import UsageError
from aiomr.storage import StorageContext
from aiomr.streaming.arguments import Arguments
from aiomr.streaming.translation import translate
from tests.cluster import aiomr, manifest, read_parts

LIB = "org.apache.hadoop.mapred.lib"
CATS = "-mapper", "cat", "-reducer", "cat"
ADDRESSES = b"11.12.1.2\n11.14.2.3\n11.11.4.1\n11.12.1.1\n11.14.2.2\n"


def defines(*settings):
    return [word for setting in settings for word in ("-D", setting)]


def test_bytes_pass_unescaped(stream):
    data = b"b\\t\t\\n\tmore\r\n\xff\0\t\xe9\rno tab\n\n\tno key"
    assert stream(*CATS, data=data).stdout == b"\t\n\tno key\nb\\t\t\\n\tmore\nno tab\t\n\xff\0\t\xe9\n"


def test_separators_and_key_fields(stream):
    settings = defines(
        "stream.map.output.field.separator=.",
        "stream.num.map.output.key.fields=2",
        "stream.reduce.input.field.separator=::",
        "stream.reduce.output.field.separator=::",
        "stream.num.reduce.output.key.fields=2",
        "mapred.textoutputformat.separator=|",
    )
    done = stream(*settings, *CATS, data=b"b.1.z::y\nb.1.a\na.2\n")
    assert done.stdout == b"a.2::|\nb.1::z|y\nb.1::a|\n"


@pytest.mark.parametrize(
    "names",
    [
        ("mapred.output.key.comparator.class", "mapred.text.key.comparator.options", "map"),
        (
            "mapreduce.job.output.key.comparator.class",
            "mapreduce.partition.keycomparator.options",
            "mapreduce.map",
        ),
    ],
    ids=["old", "new"],
)
def test_a_secondary_sort(stream, names):
    settings = defines(
        f"{names[0]}={LIB}.KeyFieldBasedComparator",
        f"{names[1]}=-k2,2nr -k4,4r",
        f"{names[2]}.output.key.field.separator=.",
        "mapreduce.partition.keypartitioner.options=-k1,2",
        "mapreduce.job.reduces=12",
    )
    words = "-partitioner", f"{LIB}.KeyFieldBasedPartitioner", "-combiner", "cat", "-output", "out"
    stream(*settings, *CATS, *words, data=ADDRESSES)
    parts = sorted(part.read_text().split() for part in Path("out").glob("part-*"))
    assert parts == [[]] * 9 + [["11.11.4.1"], ["11.12.1.2", "11.12.1.1"], ["11.14.2.3", "11.14.2.2"]]


def test_key_value_input(stream):
    settings = defines("key.value.separator.in.input.line=,", "stream.map.input.field.separator=;")
    words = *settings, "-inputformat", "KeyValueTextInputFormat"
    assert stream(*words, "-mapper", "cat", data=b"b,1,2\na\n").stdout == b"a;\t\nb;1,2\t\n"
    assert stream(*words, "-mapper", f"{LIB}.IdentityMapper", data=b"b,1,2\na\n").stdout == b"a\t\nb\t1,2\n"


def test_with_no_scripts_the_keys_are_offsets(stream):
    assert stream("-numReduceTasks", 2, data=b"bb\n\xff\nc\n").stdout == b"0\tbb\n3\t\xff\n5\tc\n"


def test_an_empty_partition_has_no_output(stream):
    stream("-mapper", "cat", "-reducer", "wc -l", "-numReduceTasks", 3, "-output", "out", data=b"a\na\n")
    assert read_parts("out").split() == ["2"]
    assert len(manifest("out")["parts"]) == 3


def test_each_file_gets_a_mapper_that_knows_it(stream, tmp_path):
    Path("logs").mkdir()
    for name in "a", "b", "c", "logs/d", "logs/_skipped":
        Path(name).write_text(name + "\n")
    mapper = "sh -c 'echo $(cat) $mapreduce_map_input_file $map_input_file $mapreduce_map_input_length'"
    done = stream("-input", "{a,none},b", f"file:{tmp_path}/c", "-input", "logs", "-mapper", mapper)
    expected = [f"{n} {tmp_path / n} {tmp_path / n} {len(n) + 1}\t" for n in ("a", "b", "c", "logs/d")]
    assert done.stdout.decode().splitlines() == expected


def test_variables(stream):
    Path("job.xml").write_text(
        "<configuration><property><name>a.b</name><value>c</value></property></configuration>"
    )
    words = "-conf", "job.xml", *defines("my.window-size=3", "mapred.job.name=Mine"), "-cmdenv", "X=a b=c"
    done = stream(*words, "-mapper", "cat", "-reducer", "env", data=b"a\n")
    found = dict(line.rstrip("\t").partition("=")[::2] for line in done.stdout.decode().splitlines())
    expected = {"X": "a b=c", "a_b": "c", "my_window_size": "3", "mapreduce_job_name": "Mine"}
    expected |= {"mapreduce_task_ismap": "false", "mapred_task_partition": "0", "mapreduce_job_reduces": "1"}
    assert {name: found[name] for name in expected} == expected
    assert found["mapreduce_task_attempt_id"] == f"attempt{found['mapreduce_job_id'][3:]}_r_000000_0"
    assert "Mine finished" in done.stderr
    assert "Ignored" not in done.stderr


def test_shipped_files(stream):
    Path("src/lib").mkdir(parents=True)
    for name in "one", "two", "lib/three":
        Path("src", name).write_text(name + "\n")
    Path("src/run").write_text("cat one second lib/three tar/three zip/three")  # no #! line, not executable
    for format in "gztar", "zip":
        shutil.make_archive("pack", format, "src/lib")
    words = "-files", "src/one,src/two#second,src/lib", "-archives", "pack.tar.gz#tar,pack.zip#zip"
    done = stream(*words, "-file", "src/run", "-mapper", "src/run", "-reducer", "NONE", data=b"a\n")
    assert done.stdout.split() == [b"one", b"two", *[b"lib/three"] * 3]


def test_the_clusters_store(stream, shared_cluster, tmp_path):
    home = f"aiomr://{tmp_path.name}"
    Path("in").write_text("b\t1\na\t2\n")
    shared_cluster.run("fs", "put", "in", f"{home}/in")
    stream(
        "-input", f"{home}/in", "-output", f"{home}/out", "-files", f"{home}/in#side", "-mapper", "cat - side"
    )
    assert shared_cluster.run("fs", "cat", f"{home}/out/part-00000").stdout == "a\t2\na\t2\nb\t1\nb\t1\n"


def test_a_background_job_outlives_its_command(stream, shared_cluster):
    Path("map.sh").write_text("tr a b")
    done = stream("-background", "-mapper", "map.sh", "-file", "map.sh", "-output", "out", data=b"a\t1\n")
    shared_cluster.run("wait", done.stdout.decode().strip())
    assert read_parts("out") == "b\t1\n"


def test_tuning_gets_one_note(stream):
    tuning = "mapreduce.map.memory.mb=4096", "mapred.compress.map.output=true", "io.sort.mb=9"
    harmless = "mapred.output.compress=false", "mapreduce.map.output.key.class=org.apache.hadoop.io.Text"
    done = stream(*defines(*tuning, *harmless), "-libjars", "a.jar", *CATS, data=b"a\t1\n")
    [note] = [line for line in done.stderr.splitlines() if "Ignored" in line]
    assert all(setting.partition("=")[0] in note for setting in (*tuning, "-libjars"))
    assert done.stdout == b"a\t1\n"


def test_a_refusal_comes_before_the_start(stream):
    done = stream("-D", "mapred.output.compress=true", *CATS, "-output", "out", data=b"a\n", expect=2)
    assert "mapred.output.compress" in done.stderr
    assert "Running" not in done.stderr
    assert not Path("out").exists()


REFUSED = {
    "-D mapred.output.value.groupfn.class=my.Grouper": "mapred.output.value.groupfn.class",
    "-D textinputformat.record.delimiter=;": "textinputformat.record.delimiter",
    "-D stream.map.input.ignoreKey=false": "stream.map.input.ignoreKey",
    "-D stream.map.output=typedbytes": "stream.map.output",
    "-D mapreduce.map.output.key.class=org.apache.hadoop.io.IntWritable": "mapreduce.map.output.key.class",
    "-D mapred.max.map.failures.percent=5": "mapred.max.map.failures.percent",
    "-D mapreduce.map.env=A=b": "Use -cmdenv",
    "-D mapred.output.key.comparator.class=my.Order": "my.Order",
    "-D mapred.reduce.tasks=many": "mapred.reduce.tasks='many'",
    "-D stream.num.map.output.key.fields=0": "1 or more",
    "-D stream.map.output.field.separator=": "one or more characters",
    "-D mapred.text.key.partitioner.options=-k0 -partitioner KeyFieldBasedPartitioner": "'-k0'",
    "-D mapred.text.key.partitioner.options=-k1,1g -partitioner KeyFieldBasedPartitioner": "'-k1,1g'",
    "-D lonely": "NAME=VALUE",
    "-io typedbytes": "-io typedbytes",
    "-inputreader StreamXmlRecord,begin=a": "-inputreader",
    "-inputformat SequenceFileAsTextInputFormat": "SequenceFileAsTextInputFormat",
    "-outputformat my.Format": "my.Format",
    "-partitioner my.Partitioner": "my.Partitioner",
    "-reducer aggregate": "aggregate",
    f"-reducer {LIB}.LongSumReducer": "LongSumReducer",
    "-numReduceTasks -1": "-numReduceTasks",
    "-mapper wc": "-mapper is given twice",
    "-reducer sort -u": "Put quotes around",
    "-reducer": "-reducer needs a value",
    "-reducer ./crlf.py": "Ship ./crlf.py with -file",
    "-reducer crlf.py -file crlf.py": "CRLF",
    "-file missing.py": "missing.py",
    "-files crlf.py#x,other#x": "would be x",
    "-archives other": "not named as an archive",
    "-conf other": "Cannot read -conf other",
}


@pytest.mark.parametrize("words", REFUSED)
def test_refusals(tmp_path_factory, words):
    Path("crlf.py").write_bytes(b"#!/usr/bin/env python3\r\n")
    Path("other").touch()
    with pytest.raises(UsageError) as refusal:
        arguments = Arguments(["-input", "in", "-mapper", "cat", *words.split()])
        translate(arguments, tmp_path_factory.mktemp("shipped"), None, 600)
    assert REFUSED[words] in str(refusal.value)


def test_a_choice_of_input_is_left_out_only_if_it_is_missing(tmp_path):
    (tmp_path / "a").write_text("one\n")
    arguments = Arguments(["-input", f"{tmp_path}/{{a,b,c*}}"])
    assert arguments.inputs(StorageContext()) == [f"{tmp_path}/a"]
    (tmp_path / "b").mkdir()
    (tmp_path / "b/rows").write_text("two\n")
    (tmp_path / "b/link").symlink_to("nowhere")
    with pytest.raises(UsageError, match="dangling link"):
        arguments.inputs(StorageContext())


def test_help():
    assert "-numReduceTasks" in aiomr("streaming", "-help").stdout


def test_hadoops_other_codecs_are_decoded_or_refused_by_name(stream, tmp_path):
    (tmp_path / "a.deflate").write_bytes(zlib.compress(b"one\ntwo\n"))
    assert stream("-input", "a.deflate", "-mapper", "cat", "-reducer", "NONE").stdout == b"one\t\ntwo\t\n"
    for name in "a.lz4", "a.snappy":
        (tmp_path / name).write_bytes(b"\0\0\0\4raw")
        assert f"{name} is compressed as" in stream("-input", name, "-mapper", "cat", expect=1).stderr


@pytest.mark.parametrize(
    ("setting", "mappers"),
    [
        ("mapreduce.input.fileinputformat.split.minsize=99999999", 1),
        ("mapred.min.split.size=99999999", 1),
        ("mapreduce.job.maps=3", 3),
    ],
)
def test_settings_that_decide_where_a_mapper_starts_are_honoured(stream, tmp_path, setting, mappers):
    (tmp_path / "rows").write_text("header\n" + "a row of some length\n" * 300_000)
    done = stream("-input", "rows", "-D", setting, "-mapper", "sed 1d", "-reducer", "wc -l")
    assert int(done.stdout) == 300_001 - mappers and "Ignored" not in done.stderr
