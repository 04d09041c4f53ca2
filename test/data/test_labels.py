from pathlib import Path
from types import SimpleNamespace

import pytest

from gpify_ros import InputError
from gpify_ros.data.bags import Recording
from gpify_ros.data.labels import Span, labels_for, read_label_file, share_out, with_classes

BAG = SimpleNamespace(path="run", notes=[], start=1_700_000_000 * 10**9, end=1_700_000_100 * 10**9)
CLEAN = [Span(0, 12.5, "Grass"), Span(12.5, 90, "unknown")]


@pytest.fixture
def load(tmp_path):
    def rows(text):
        (tmp_path / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return with_classes(read_label_file(tmp_path / "labels.csv"), ["Grass", "gravel"])

    return rows


@pytest.mark.parametrize(
    "text",
    [
        "start,end,label\n0,12.5,Grass\n12.5,90,unknown\n",
        "\ufeffStart;End;Label\r\n0;12,5;GRASS\r\n;;\r\n\r\n12,5;90;Unknown",
        'start,end,label\r0,"12,5",grass\r"12,5",90,unknown\r',
        "Drive of Monday, by the pond\n\nlabel\tStart (s)\tend_time\tnote\n"
        "unknown\t0:12.5\t1:30\ta cat\n grass \t0:00\t0:12,5\n",
        "sep=;\nfrom;to;class\n00:00:00;00:00:12.5;grass\n12.5 s;00:01:30;unknown\n",
        "0, 12.5, grass\n12.5, 90, unknown\n",
        "start,end,label\n1700000000,1700000012.5,grass\n1700000012.5,1700000090,unknown\n",
    ],
)
def test_files_as_people_save_them_give_the_same_labels(load, text):
    assert labels_for(BAG, load(text)).spans == CLEAN


def test_each_moment_has_one_label_or_none(load):
    labels = labels_for(BAG, load("1,2,grass\n2,3,gravel\n99,101,grass"))
    assert [labels.at(t) for t in (0, 1, 2, 3, 3.1, 100)] == [
        None,
        "Grass",
        "gravel",
        "gravel",
        None,
        "Grass",
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,10,grass\n\n9,12,gravel", "row 4 overlaps row 2"),
        ("0,10,gras", "row 2 has the label 'gras'"),
        ("0,10,", "row 2 has no label"),
        ("0,102,grass", "row 2 runs from 0 to 102 s, outside"),
        ("00:10:00,01:30:00,grass", "row 2 runs from 600 to 5400 s"),
        ("10,5,grass", "row 2 ends at 5"),
        ("-1,5,grass", "row 2 has the time '-1'"),
        ("0,1:75,grass", "row 2 has the time '1:75'"),
        ("0,nan,grass", "row 2 has the time 'nan'"),
        ('0,"1,200",grass', "row 2 .* may be thousands"),
        ("0,5,12,5,grass", "row 2 has more cells"),
        ("", "has no rows"),
    ],
)
def test_a_bad_row_is_named(load, rows, message):
    with pytest.raises(InputError, match=message):
        labels_for(BAG, load(f"start,end,label\n{rows}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start (min),end (min),label\n0,1,grass", "has no header"),
        ('start,end,label,note\n0,1,grass,"wet\n1,2,gravel,', "row 2 has a quote that runs on"),
        ("start,end,label,note\n0,1,5,grass\n2,3,grass", "row 2 seems to have a decimal comma"),
        ("start,end,label,class\n0,1,grass,gravel", "a column twice"),
        ("start,end,label\n0,1,grass".encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_a_file_that_would_be_a_guess_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_with_several_bags_each_row_names_one(load):
    bags = [
        Recording(Path(place), Path(place).stem, ()) for place in ("mon/run", "tue/run", "x.bag")
    ]
    shares = share_out(load("bag,start,end,label\ntue/run,0,1,grass\nX,0,1,gravel"), bags)
    assert [[row.label for row in rows] for rows in shares.values()] == [[], ["Grass"], ["gravel"]]
    for text in ("0,1,grass", "bag,start,end,label\nrun,0,1,grass"):
        with pytest.raises(InputError, match="must name one of the bags"):
            share_out(load(text), bags)


def test_labels_may_outlast_a_bag_that_was_cut_off(load):
    cut = SimpleNamespace(**vars(BAG) | {"notes": ["it is cut off"]})
    assert labels_for(cut, load("0,200,grass\n200,300,gravel")).spans == [Span(0, 100, "Grass")]
