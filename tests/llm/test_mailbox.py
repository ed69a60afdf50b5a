import asyncio
import os
import time

import pytest

from kerneltui.llm.mailbox import Mailbox
from kerneltui.llm.model import NO_USAGE, CallFailed, ModelUnavailable, Reply, Request

REQUEST = Request(7, "code", "Write a kernel: µs.\n", max_output_tokens=500)
ANSWER = "Voilà – the file:\n```cuda\n__global__ void f() {}\n```\n"


@pytest.fixture
def mailbox(tmp_path):
    mailbox = Mailbox(tmp_path / "mailbox", settle_s=0.02)
    mailbox.post(REQUEST)
    return mailbox


@pytest.fixture
def answer(tmp_path):
    return tmp_path / "mailbox" / "0007-code.answer.md"


def set_age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


async def test_the_prompt_is_posted_once(mailbox, answer):
    [prompt] = answer.parent.iterdir()
    asked, _, delivery = prompt.read_text("utf-8").rpartition("\n\n---\n\n")
    assert (prompt.name, asked) == ("0007-code.prompt.md", REQUEST.prompt)
    assert "0007-code.answer.md" in delivery
    inode = prompt.stat().st_ino
    mailbox.post(REQUEST)
    assert prompt.stat().st_ino == inode
    assert await mailbox.collect(REQUEST) is None


async def test_waiting_for_an_answer(mailbox, answer):
    seen = []
    call = asyncio.create_task(mailbox.complete(REQUEST, seen.append))
    asyncio.get_running_loop().call_soon(answer.write_bytes, ANSWER.encode())
    assert await call == Reply(ANSWER, NO_USAGE)
    assert seen == [ANSWER]
    assert mailbox.worst_case(REQUEST) == NO_USAGE


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
async def test_however_it_was_saved(mailbox, answer, encoding, newline):
    answer.write_bytes(ANSWER.replace("\n", newline).encode(encoding))
    assert (await mailbox.collect(REQUEST)).text == ANSWER


async def test_an_answer_in_a_code_page_loses_only_its_signs_outside_ascii(mailbox, answer):
    answer.write_bytes("Here:\r\nIt takes 5 µs.".encode("cp1252"))
    assert (await mailbox.collect(REQUEST)).text == "Here:\nIt takes 5 \ufffds."


@pytest.mark.parametrize("data", [b"", b" \r\n", b"\xef\xbb\xbf", b"\xff\xfe", bytes(100)])
async def test_an_empty_file_is_never_an_answer(mailbox, answer, data):
    answer.write_bytes(data)
    set_age(answer, 3600)
    assert await mailbox.collect(REQUEST) is None


@pytest.mark.parametrize("half", [ANSWER[:-8], '[{"title": "a"}, {"ti', "<think>Let me"])
async def test_half_an_answer_is_waited_for_but_not_for_ever(mailbox, answer, half):
    answer.write_bytes(half.encode())
    assert await mailbox.collect(REQUEST) is None
    set_age(answer, 3600)
    assert (await mailbox.collect(REQUEST)).text == half


async def test_a_file_that_grows_while_it_settles_is_not_taken(mailbox, answer, monkeypatch):
    async def write_more(seconds):
        answer.write_bytes(b"Here is the file")
        set_age(answer, -3600)

    answer.write_bytes(b"Here is")
    set_age(answer, -3600)
    monkeypatch.setattr("kerneltui.llm.mailbox.sleep", write_more)
    assert await mailbox.collect(REQUEST) is None


async def test_a_file_server_whose_clock_is_ahead(mailbox, answer):
    answer.write_bytes(ANSWER.encode())
    set_age(answer, -3600)
    assert (await mailbox.collect(REQUEST)).text == ANSWER


async def test_a_huge_file_costs_its_branch(mailbox, answer):
    answer.touch()
    os.truncate(answer, 2**33)
    with pytest.raises(CallFailed, match="over 2 MB"):
        await mailbox.collect(REQUEST)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
async def test_what_is_not_a_file_pauses(mailbox, answer, make):
    make(answer)
    with pytest.raises(ModelUnavailable, match=r"0007-code\.answer\.md: it is not a plain file"):
        await mailbox.collect(REQUEST)


def test_a_folder_that_cannot_be_made_pauses(tmp_path):
    (tmp_path / "mailbox").touch()
    with pytest.raises(ModelUnavailable, match="Cannot write"):
        Mailbox(tmp_path / "mailbox").post(REQUEST)
