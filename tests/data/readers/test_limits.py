"""Limits on the size of input files."""

import gzip
import io

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.exports import build_csv, build_zip, load_content, write_file
from tweet_models import UserError
from tweet_models.data.loading import iter_documents
from tweet_models.data.readers import base, csv_reader


def build_ods(*rows):
    """Return an ODS file with a `text,likes` header followed by the XML `rows`."""
    prefixes = ("office", "table", "text")
    namespaces = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in prefixes)
    header = build_ods_row(build_ods_cell("text"), build_ods_cell("likes"))
    table = f'<table:table table:name="S">{header}{"".join(rows)}</table:table>'
    body = f"<office:body><office:spreadsheet>{table}</office:spreadsheet></office:body>"
    return build_zip(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {namespaces}>{body}</office:document-content>",
        }
    )


def build_ods_row(*cells, repeat_count=1):
    return f'<table:table-row table:number-rows-repeated="{repeat_count}">{"".join(cells)}</table:table-row>'


def build_ods_cell(text, repeat_count=1):
    content = f'office:value-type="string"><text:p>{text}</text:p>' if text else ">"
    return f'<table:table-cell table:number-columns-repeated="{repeat_count}" {content}</table:table-cell>'


def build_xlsx(**extra_cells):
    """Return an XLSX file with one post and `extra_cells`, which are keyed by references such as `C5`."""
    workbook, stream = openpyxl.Workbook(), io.BytesIO()
    for reference, value in ({"A1": "text", "B1": "likes", "A2": "Hello", "B2": 3} | extra_cells).items():
        workbook.active[reference] = value
    workbook.save(stream)
    return stream.getvalue()


@pytest.mark.parametrize("compress", [gzip.compress, lambda data: build_zip({"a.csv": data})], ids=["gzip", "zip"])
def test_decompression_bomb_is_rejected(tmp_path, monkeypatch, compress):
    monkeypatch.setattr(base, "RATIO_EXEMPT_BYTES", 1_000)
    with pytest.raises(UserError, match="unpacks to more"):
        load_content(tmp_path, compress(bytes(1_000_000)), "bomb")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            build_ods_row(build_ods_cell("a", 90), repeat_count=10**6),
            "limit of 20,000,000 cells.* row 1,000,001 and column 90",
        ),
        (build_ods_row(build_ods_cell("a" * 1_000), repeat_count=10**6), "unpacks to more"),
        (build_ods_row(build_ods_cell('<text:s text:c="2000000000"/>')), "unpacks to more"),
    ],
    ids=["cells", "texts", "spaces"],
)
def test_ods_with_excessive_repeats_is_rejected(tmp_path, row, message):
    with pytest.raises(UserError, match=message):
        load_content(tmp_path, build_ods(row), "a.ods")


def test_trailing_blank_ods_cells_are_not_counted(tmp_path):
    post_row = build_ods_row(build_ods_cell("Hello"), build_ods_cell("3"), build_ods_cell("", 1_000))
    blank_rows = build_ods_row(build_ods_cell("", 1_024), repeat_count=10**6)
    assert load_content(tmp_path, build_ods(post_row, blank_rows), "a.ods")["likes"] == [3]


def test_distant_xlsx_cell_is_ignored_if_blank_and_reported_if_over_limit(tmp_path):
    assert load_content(tmp_path, build_xlsx(C5000=" "), "a.xlsx")["likes"] == [3]
    with pytest.raises(UserError, match="row 1,048,576 and column 16,384"):
        load_content(tmp_path, build_xlsx(XFD1048576="x"), "a.xlsx")


def test_xlsx_shared_string_is_counted_per_cell(tmp_path):
    rows = "".join(f'<row r="{number}"><c r="A{number}" t="s"><v>0</v></c></row>' for number in range(1, 1_000))
    shared_strings = f"<si><t>{'a' * 10**5}</t></si>"
    files = {"xl/workbook.xml": "", "xl/worksheets/sheet1.xml": rows, "xl/sharedStrings.xml": shared_strings}
    with pytest.raises(UserError, match="unpacks to more"):
        load_content(tmp_path, build_zip(files), "a.xlsx")


@pytest.mark.parametrize("layout", ["flat", "nested", "delta"])
def test_parquet_repeated_string_is_counted_per_row(tmp_path, monkeypatch, layout):
    def build_parquet(row_count):
        stream, post = io.BytesIO(), {"text": "a few words " * 1_000}
        table = pa.Table.from_pylist([{"post": post} if layout == "nested" else post] * row_count)
        options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"} if layout == "delta" else {}
        pyarrow.parquet.write_table(table, stream, **options)
        return stream.getvalue()

    monkeypatch.setattr(base, "RATIO_EXEMPT_BYTES", 1_000_000)
    assert len(load_content(tmp_path, build_parquet(10), "a.parquet")) == 10
    with pytest.raises(UserError, match="unpacks to more"):
        load_content(tmp_path, build_parquet(1_000), "a.parquet")


def test_wide_csv_is_read_up_to_column_limit(tmp_path, monkeypatch):
    extra_columns = {f"{'long' * 30}{index}": 0 for index in range(1_000)}
    content = build_csv({"text": ["Hello"], "likes": 3} | extra_columns)
    assert load_content(tmp_path, content)["likes"] == [3]
    monkeypatch.setattr(csv_reader, "MAX_COLUMNS", 1_000)
    with pytest.raises(UserError, match="1,002 columns, more than the limit of 1,000 columns"):
        load_content(tmp_path, content)


def test_plain_text_line_may_exceed_field_limit(tmp_path):
    line = "a word, " * 200_000
    assert list(iter_documents(write_file(tmp_path, line, "book.txt"))) == [line]
