"""Every key, once. The bindings, the footer, the help and the palette are all made from this.

A workbench action `ideas.branch` is the function `branch` in `actions/ideas.py`.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from textual.binding import Binding, BindingType

SOURCE_TABS = (
    *("CUDA", "Diff", "Idea", "Verdict", "Resources"),
    *("PTX", "SASS", "Prompt", "Reply", "Torch"),
)
_SPELLINGS = {
    "comma": ",",
    "escape": "esc",
    "backspace": "bksp",
    "pageup": "pgup",
    "pagedown": "pgdn",
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
}


@dataclass(frozen=True)
class Key:
    """A key, its action, and when the footer offers it."""

    keys: str  # separated by spaces
    action: str
    help: str
    label: str = ""  # in the footer
    when: str = ""  # the footer offers it while any of these words holds
    argument: int | str | None = None
    steers: bool = False  # changes the session, so it is off while only watching

    @property
    def spellings(self) -> list[str]:
        return [_SPELLINGS.get(key, key.replace("ctrl+", "^")) for key in self.keys.split()]

    @property
    def shown(self) -> str:
        return self.spellings[0]

    @property
    def always(self) -> bool:
        return self.when == "always"

    @property
    def call(self) -> str:
        """In Textual's notation."""
        if "." not in self.action or self.action.startswith("app."):
            return self.action
        return f"do({self.action!r}, {self.argument!r})"


def _steering(*keys: Key) -> tuple[Key, ...]:
    return tuple(replace(key, steers=True) for key in keys)


# The words of `when`. The footer has little room, and gives it to the earlier ones.
_URGENCY = (
    *("always", "example", "halted", "draft", "mailbox", "dropped", "nested", "results"),
    *("source", "error", "faulty", "idea"),
    *("candidate", "proposed", "review", "running", "waiting", "done", "right", "any"),
    *("round", "tree"),
)
_FAR = 10**9
MOVING = (
    Key("j down", "look.lines", "Down", argument=1),
    Key("k up", "look.lines", "Up", argument=-1),
    Key("h left", "look.sideways", "Fold, or scroll left", argument=-1),
    Key("l right", "look.sideways", "Unfold, or scroll right", argument=1),
    Key("ctrl+d pagedown", "look.pages", "Down a page", argument=1),
    Key("ctrl+u pageup", "look.pages", "Up a page", argument=-1),
    Key("g home", "look.lines", "To the top", argument=-_FAR),
    Key("G end", "look.lines", "To the bottom", argument=_FAR),
    Key("J", "look.reader", "Scroll the source pane down, from any pane", argument=1),
    Key("K", "look.reader", "Scroll the source pane up, from any pane", argument=-1),
    Key("tab", "look.pane", "Next pane", "pane", "any", argument=1),
    Key("shift+tab", "look.pane", "Previous pane", argument=-1),
    Key("]", "look.step_tab", "Next tab", "tab", "source results", argument=1),
    Key("[", "look.step_tab", "Previous tab", argument=-1),
)
LOOKING = (
    Key("!", "look.next_error", "Jump to the next compile error, or hot line", "error", "error"),
    Key("I", "look.summary", "Summary: the result, what paid and what limits it", "summary", "any"),
    Key("L", "look.descent", "The tree by descent, or by rounds", "descent", "tree"),
    Key("|", "look.split", "Diffs in one column or two"),
    Key("s", "look.sort", "Sort the leaderboard by the next column", "sort", "results"),
    Key("S", "look.reverse", "Reverse the leaderboard"),
    Key("z", "look.zoom", "Zoom this pane", "zoom", "any"),
    Key("*", "look.best", "Jump to the best candidate", "best", "any"),
    Key("/", "look.find", "Filter the tree, or find in the source pane", "find", "tree source"),
    Key("enter", "look.enter", "Open the row, or go to the next match"),
    Key("escape", "look.back", "Back: unzoom, clear the filter, hide the notice"),
    Key("space", "look.fold", "Fold or unfold the row", "fold", "round"),
    Key("-", "look.fold_all", "Fold or unfold every round"),
    Key("< comma", "look.step_round", "Previous round", argument=-1),
    Key("> .", "look.step_round", "Next round", argument=1),
    Key("u", "look.parent", "Jump to the parent candidate"),
    Key("f", "look.follow", "Follow the search as it works"),
    Key("m", "look.mark", "Mark this candidate, to diff others against it", "mark", "right"),
    Key("v", "look.results", "Leaderboard, sizes, graphs, lineage or plot", "tables", "any"),
)
TABS = tuple(
    Key(str((index + 1) % 10), "look.tab", f"{tab} tab", argument=tab)
    for index, tab in enumerate(SOURCE_TABS)
)
IDEAS = _steering(
    Key("b", "ideas.branch", "Branch this idea, of any round", "branch", "idea"),
    Key("B", "ideas.branch_all", "Branch every idea that waits", "branch all", "review"),
    Key("e", "edit.here", "Edit this idea or kernel", "edit", "idea candidate"),
    Key("E", "edit.outside", "Edit it in $EDITOR"),
    Key("a", "edit.add_idea", "Add an idea of your own", "add", "review round"),
    Key("d", "ideas.drop", "Drop this idea", "drop", "proposed"),
    Key("U", "ideas.undo", "Bring back this dropped idea, or the last", "undo", "dropped"),
    Key("V", "edit.paste_reply", "Paste a mailbox reply", "paste reply", "mailbox"),
    Key("i", "edit.more_ideas", "Ask for more ideas, with a hint", "more", "review"),
    Key("N", "edit.note", "Set a standing note for all later prompts"),
    Key("D", "edit.resume_draft", "Reopen your latest unsent draft", "draft", "draft"),
)
KERNELS = (
    *_steering(
        Key("R", "kernels.repair", "Have a model repair this kernel", "repair", "faulty"),
        Key("t", "kernels.tune", "Tune this kernel", "tune", "right"),
        Key("P", "kernels.pin", "Pin or unpin this candidate as a seed", "pin", "right"),
        Key("o", "kernels.profile", "Profile this kernel"),
        Key("+", "kernels.seed", "Seed from the bank or a file"),
        Key("=", "kernels.baseline", "Set your own baseline as the time to beat"),
    ),
    Key("y", "kernels.copy", "Copy this tab's text", "copy", "source mailbox"),
    Key("w", "kernels.save", "Save this kernel to a file"),
    Key("x", "kernels.export", "Export this kernel as a torch op"),
)
SEARCH = _steering(
    Key("p", "search.pause", "Pause or resume", "pause", "running waiting halted"),
    Key("r", "search.run", "Run rounds unattended", "run", "review done running"),
    Key("n", "search.next_round", "Go on to the next round", "next round", "review done"),
    Key("X", "search.cancel", "Cancel the work in flight"),
    Key("$", "search.budget", "Change the budget"),
    Key("M", "search.settings", "Change the model and the limits", "settings", "halted done"),
    Key("Q", "search.stop", "Stop the engine and free the GPU"),
)
GENERAL = (
    Key(
        "C", "general.continue_example", "Go on from a copy of this example", "continue", "example"
    ),
    Key("backspace", "general.board", "Back to the board", "board", "nested"),
    Key("O", "general.sessions", "Open another session"),
    Key("T", "general.theme", "Dark, light or the terminal's own colours"),
    Key(": ctrl+p", "general.palette", "Command palette", "commands", "any"),
    Key("? f1", "general.help", "Help", "help", "always"),
    Key("q ctrl+c", "general.quit", "Quit; a running search goes on", "quit", "always"),
)
WORKBENCH = {
    "Ideas": IDEAS,
    "Kernels": KERNELS,
    "Search": SEARCH,
    "Looking": LOOKING,
    "Source tabs": TABS,
    "Moving": MOVING,
    "General": GENERAL,
}
WORKBENCH_KEYS = tuple(key for keys in WORKBENCH.values() for key in keys)

_CLOSE = Key("escape", "close", "Close; a draft is kept", "close", "always")
_FIELDS = (
    Key("tab", "app.focus_next", "Next field", "next field"),
    Key("shift+tab", "app.focus_previous", "Previous field"),
)
FORM = (Key("enter ctrl+s", "submit", "Confirm", "confirm"), *_FIELDS, _CLOSE)
EDITOR = (
    Key("ctrl+s", "submit", "Send", "send"),
    Key("ctrl+o", "outside", "Go on in $EDITOR", "$EDITOR"),
    Key("ctrl+r", "revert", "Go back to the original text", "revert"),
    *_FIELDS,
    _CLOSE,
)
CHOOSER = (
    Key("enter", "choose", "Choose", "choose"),
    Key("down", "step(1)", "Down", "down"),
    Key("up", "step(-1)", "Up", "up"),
    _CLOSE,
)
FIND = (Key("escape", "clear", "Clear"),)
_MENU = (
    Key("j down", "step(1)", "Down", "down"),
    Key("k up", "step(-1)", "Up", "up"),
    Key("ctrl+d pagedown", "step(10)", "Down a page"),
    Key("ctrl+u pageup", "step(-10)", "Up a page"),
    Key("g home", f"step({-_FAR})", "To the top"),
    Key("G end", f"step({_FAR})", "To the bottom"),
    Key("J", "read(1)", "Scroll the page on the right down"),
    Key("K", "read(-1)", "Scroll it up"),
    Key("? f1", "help", "Help", "help", "always"),
)
PICKER = (
    Key("enter", "choose", "Open the session, or a form for the problem", "open"),
    *_steering(
        Key("m", "new('model')", "Make a whole model faster", "model"),
        Key("n f /", "new", "Find a kernel for a file or a bundled problem", "new search"),
    ),
    *_MENU,
    Key("T", "app.next_theme", "Dark, light or the terminal's own colours", "theme"),
    Key("q ctrl+c", "app.quit", "Quit; running searches go on", "quit", "always"),
)
_IN_FORM = (
    Key("enter space", "choose", "Change this line", "change"),
    *_MENU,
    Key("tab", "step(1)", "Next line"),
    Key("shift+tab", "step(-1)", "Previous line"),
    Key("escape q", "close", "Leave, and change nothing", "back", "always"),
    Key("ctrl+c", "app.quit", "Quit"),
)
START = (Key("s ctrl+s", "confirm", "Start the search", "start"), *_IN_FORM)
SETTINGS = (Key("s ctrl+s", "confirm", "Apply the changes", "apply"), *_IN_FORM)
BOARD = {
    "A region or a problem": (
        Key("enter l right", "board.enter", "Open its search; esc comes back", "open", "row"),
        *_steering(
            Key("d", "board.skip", "Skip it, or restore it", "skip", "row"),
            Key("f", "board.favour", "Favour it: more budget, or its turn next", "favour", "row"),
            Key("c", "board.split", "Cut a region into its parts", "split", "region-row"),
            Key("m", "board.merge", "Merge a region with its neighbour", "merge", "region-row"),
        ),
    ),
    "The whole": (
        *_steering(
            Key("r", "board.run", "Run a model's regions unattended", "run", "review"),
            Key("p", "board.pause", "Pause or resume", "pause", "any"),
            Key("x", "board.export", "Export the model", "export", "region-whole"),
            Key("M", "board.settings", "Change the model and the limits", "settings", "any"),
            Key("$", "board.budget", "Change the budget"),
            Key("Q", "board.stop", "Stop the engine and free the GPU"),
        ),
    ),
    "Looking": (
        Key("j down", "board.lines", "Down", "rows", "whole", argument=1),
        Key("k up", "board.lines", "Up", argument=-1),
        Key("ctrl+d pagedown", "board.pages", "Down a page", argument=1),
        Key("ctrl+u pageup", "board.pages", "Up a page", argument=-1),
        Key("g home I", "board.lines", "To the top: the whole result", argument=-_FAR),
        Key("G end", "board.lines", "To the bottom", argument=_FAR),
        Key("J", "board.reader", "Scroll the details down", argument=1),
        Key("K", "board.reader", "Scroll the details up", argument=-1),
        Key("/", "board.find", "Filter by name or state", "find", "any"),
        Key("s", "board.sort", "Sort by the next column", "sort", "any"),
        Key("escape", "board.back", "Clear the filter"),
    ),
    "General": (
        Key("O", "board.sessions", "Open another session", "sessions", "any"),
        Key("T", "app.next_theme", "Dark, light or the terminal's own colours"),
        Key("? f1", "board.help", "Help", "help", "always"),
        Key("q ctrl+c", "app.quit", "Quit; a running search goes on", "quit", "always"),
    ),
}
BOARD_KEYS = tuple(key for keys in BOARD.values() for key in keys)
HELP = (
    Key("j down", "scroll(1)", "Down", "down"),
    Key("k up", "scroll(-1)", "Up", "up"),
    Key("space ctrl+d pagedown", "scroll(16)", "Down a page", "page"),
    Key("ctrl+u pageup", "scroll(-16)", "Up a page"),
    Key("escape q ?", "close", "Close", "close", "always"),
)


def bindings(keys: Iterable[Key], *, priority: bool = False) -> list[BindingType]:
    return [Binding(",".join(key.keys.split()), key.call, priority=priority) for key in keys]


def key_for(action: str) -> str:
    return next(key.shown for key in WORKBENCH_KEYS if key.action == action)


def footer_keys(moment: Collection[str], *, readonly: bool) -> list[Key]:
    """Those that suit the moment, the more particular first."""
    holding = {"always", "any", *moment}
    suited = [
        replace(key, label="resume") if key.action == "search.pause" and "halted" in moment else key
        for key in WORKBENCH_KEYS
        if holding.intersection(key.when.split()) and not (readonly and key.steers)
    ]
    return sorted(suited, key=lambda key: min(map(_URGENCY.index, set(key.when.split()) & holding)))
