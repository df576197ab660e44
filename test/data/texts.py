# RUN: %python %s %t %root
"""What dpt.text reads from each kind of file. It runs from the sources, where there is no libdpt to load."""

import io
import sys

from datasets import run_cases, says

sys.path.insert(0, f"{sys.argv[2]}/tools/python")
from dpt import _texts

ROWS = [('a, "b"; c', None, "yes"), ("two\nlines", None, "no")]


def read(text, name="file", /, **columns):
    is_plain, rows = _texts.read(name, io.StringIO(text, None), _texts.Columns(**columns))
    return "".join(row.text for row in rows) if is_plain else [(row.text, row.pair, row.label) for row in rows]


def refusal(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except _texts.BadInput as error:
        return ": ".join(error.args)
    raise AssertionError(f"{arguments} was taken")


def test_tables():
    table = 'Text@ Label\n"a, ""b""; c"@yes\n\n@\n"two\nlines"@ no\n'
    for separator in ",;\t|":
        assert read(table.replace("@", separator).replace("\n", "\r\n")) == ROWS
    assert read("Reviews\n\n" + table.replace("@", ","), "a.csv") == ROWS
    assert read('sentence\tlabel\n"Hi" he said\t1\nsay "hi\t0') == [('"Hi" he said', None, "1"), ('say "hi', None, "0")]
    assert read("id,a,b,y\n1,p,q,2\n", text="a", pair="b", label="y") == [("p", "q", "2")]
    assert read('label, text\n1, "a, b"\nlabel, text\n') == [("a, b", None, "1")]
    assert read("text\nyes, it is\n") == [("yes, it is", None, None)]


def test_json_lines():
    assert read('{"text": "a, \\"b\\"; c", "label": "yes"}\n\n{"label": "no", "text": "two\\nlines", "x": 1}') == ROWS
    assert read('{"text": "a", "label": true}') == [("a", None, "1")]


def test_plain_text():
    text = "One line, with commas.\n\n  text\n" * 5000
    assert read(text) == text
    pieces = [piece.text for piece in _texts.pieces(_texts.read("file", io.StringIO(text), _texts.Columns())[1])]
    assert len(pieces) > 1 and "".join(pieces) == text and all(piece.startswith("One") for piece in pieces)


def test_bad_files():
    for text, name, words in (
        ("text,label\na,1\nb,c,2\n", "f", "f:3: expected 2 fields, found 3"),
        ('text,label\n"a,1\nb,2\n', "f", "f:2: unexpected end of data"),
        ("text,label\na,\n", "f", "f:2: the 'label' is empty"),
        ("text,label,label\n", "f", "two columns are named 'label'"),
        ("a,b,label\n", "f", "which of the columns 'a', 'b', 'label' is the text"),
        ("good,1\n", "f.csv", "f.csv:1: expected a header with the column 'text'"),
        ('{"text": "a"}\n{"text": ', "f", "f:2: expected one JSON object"),
        ('[{"text": "a"}]', "f.json", "expected one JSON object"),
        ('{"text": "a", "label": 1}\n{"text": "b"}', "f", "f:2: expected a name or a number as 'label', found nothing"),
        ('{"text": "a"}\n{"text": "b", "label": 1}', "f", "f:2: this row has a label"),
        ("t\0e\0", "f", "--encoding utf-16"),
    ):
        says(refusal(read, text, name), words)
    says(refusal(read, "text,y\n", label="z"), "--label: there is no column 'z', only 'text', 'y'")


def test_labels():
    def number(*labels, classes=None):
        return _texts.number_labels({label: f"f:{at}" for at, label in enumerate(labels)}, classes)

    assert number("3", "1.0", "-.5") == ({"3": 3, "1.0": 1, "-.5": -0.5}, [])
    assert number("pos", "neg") == ({"neg": 0, "pos": 1}, ["neg", "pos"])
    assert number("5", classes=["x", "5"])[0]["5"] == 1
    says(refusal(number, "1", "N/A"), "f:1: cannot tell if the label 'N/A' is a name or a number")
    says(refusal(number, "pos", "neg", "Pos"), "f:2: the label 'Pos' looks like 'pos', of f:0")
    says(refusal(number, "0,5", "1,5"), "f:0: cannot tell")
    says(refusal(number, "x", "y", classes=["x"]), "f:1: the label 'y' is not one of those")


run_cases(globals())
