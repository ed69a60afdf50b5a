import pytest

from kerneltui.records.errors import UserError
from kerneltui.records.files import decode

TEXT = "// 5 µs\nint x;\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_is_read_however_it_was_saved(encoding, newline):
    assert decode(TEXT.replace("\n", newline).encode(encoding), "k.cu") == TEXT


def test_a_code_page_is_refused_at_its_line():
    with pytest.raises(UserError, match=r"^k.cu, line 5001 is not UTF-8 text. Save the file as"):
        decode(("int y;\r\n" * 5000 + TEXT).encode("cp1252"), "k.cu")
