"""What a model's reply becomes: ideas, a candidate, or a failed call."""

import re

from kerneltui.engine.draft import Draft
from kerneltui.engine.prompting import retry_prompt
from kerneltui.llm.replies import MalformedReply, parse_code, parse_ideas
from kerneltui.records.search import Call
from kerneltui.records.text import redact

IDEAS_TRIES = 3  # for one seed in one round; without ideas the whole round would be lost


class _NothingNew(MalformedReply):
    """The model works, and has run out of ideas."""


def take_reply(draft: Draft, call: Call, text: str) -> str:
    """Returns why it is no answer at all, or else nothing."""
    text = redact(text)  # a source's digest must be that of the text as it is stored
    try:
        if call.kind == "ideas":
            _take_ideas(draft, call, text)
        else:
            source = parse_code(text)
            draft.candidate(
                source, call.model, call.round, idea=call.idea, parent=call.parent, call=call.id
            )
    except MalformedReply as error:
        take_failure(draft, call, str(error), text)
        return "" if isinstance(error, _NothingNew) else str(error)
    draft.revise(call, state="answered", error="", reply=draft.text(text))
    return ""


def take_failure(draft: Draft, call: Call, error: str, text: str) -> None:
    session = draft.session
    draft.revise(call, state="failed", error=error, reply=draft.text(text) if text else None)
    if call.kind != "ideas":
        return
    failures = 1 + sum(
        (other.kind, other.round, other.parent, other.state)
        == ("ideas", call.round, call.parent, "failed")
        for other in session.calls.values()
    )
    if failures < IDEAS_TRIES:
        prompt = retry_prompt(session.text(call.prompt), error)
        draft.call("ideas", call.round, prompt, parent=call.parent, count=call.count)


def _take_ideas(draft: Draft, call: Call, text: str) -> None:
    siblings = (idea for idea in draft.session.ideas.values() if idea.parent == call.parent)
    seen = {
        _gist(idea.title)
        for idea in siblings
        if idea.state != "proposed" or idea.round == call.round
    }
    for idea in parse_ideas(text):
        if _gist(idea.title) not in seen and len(draft.ideas) < call.count:
            seen.add(_gist(idea.title))
            written = (idea.title, idea.hypothesis, idea.category)
            draft.idea(call.round, call.parent, call.model, *written)
    if not draft.ideas:
        raise _NothingNew("Every idea in it repeats one that this kernel has already had.")


def _gist(title: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", title.casefold()))
