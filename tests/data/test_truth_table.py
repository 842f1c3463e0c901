"""Labels in text files, as people and spreadsheets write them."""

import pytest

from nnkit import UsageError
from nnkit.data.tables.truth_table import TruthTable

NAMES = ["a/0.png", "a/1.png", "b/2.png"]


def labels_in(path, text, encoding="utf-8", names=NAMES):
    path.write_bytes(text.encode(encoding))
    table = TruthTable(path, names)
    return [cell.text for cell in table.by_name() or table.in_order()]


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n1",
        "\ufeffdigit\r\n2\r\n0\r\n1\r\n\r\n",
        '# made today\nTest set\n\nlabel\n"2",\n"0",\n"1",\n',
        "label,weight\n2,0.5\n0,1\n1,1",
        "b/2.png,1\na/0.png,2\na/1.png,0",
        "0.png 2\n1.png 0\n2.png 1",
        "sep=;\nTest set;\nLabel;File\n1;C:\\val\\B\\2.PNG\n2;a\\0.png\n0;./a/1.png\n;\n",
        "id\tlabel\n2\t1\n0\t2\n1\t0",
        "label,id\n1,2\n2,0\n0,1",  # the labels look like names too
        ",file,label\n0,2.png,1\n1,0.png,2\n2,1.png,0",  # and so do pandas's row numbers
        ",id,label\n0,2,1\n1,0,2\n2,1,0",
        "0.png,2\n1.png,0\n2.png,1\n9.png,5\n0.png,2",
    ],
)
def test_forms(text, tmp_path):
    assert labels_in(tmp_path / "t.csv", text) == ["2", "0", "1"]


def test_names_and_numbers_keep_their_commas(tmp_path):
    path = tmp_path / "t.csv"
    assert labels_in(path, "café, noir\ny\nb c", "utf-16") == ["café, noir", "y", "b c"]
    assert labels_in(path, '0.png,"a, b"\n1.png,c d\n2.png,e') == ["a, b", "c d", "e"]
    assert labels_in(path, "0.png;1,5\n1.png;-2\n2.png;0,25") == ["1.5", "-2", "0.25"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n,,\n", "holds no labels"),
        ("0.png,2\n1.png,0", 'no label for "b/2.png"'),
        ("0.png,2\n1.png,\n2.png,1", "no label on line 2"),
        ("0.png,2\n1.png,0\n2.png,1\n0.png,1", "two labels, on lines 1 and 4"),
        ("0.png,2,1\n1.png,0,1\n2.png,1,1", "2 columns that could"),
        ("file,class,target\n0.png,2,1\n1.png,0,1\n2.png,1,1", '"class" or "target"'),
        ("x.png,2\ny.png,0\nz.png,1", "labels none of the samples"),
        ("7,5\n8,25\n9,0", "several numbers, or a decimal comma, on line 1"),
    ],
)
def test_refusals(text, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        labels_in(tmp_path / "t.csv", text)
