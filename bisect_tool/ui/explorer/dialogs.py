"""The two things that open over the explorer: a choice of nodes, and the keys."""

from collections.abc import Sequence
from typing import ClassVar

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import OptionList, Static

from bisect_tool.runs.drilldown.outline import Entry
from bisect_tool.ui.node.words import grid

KEYS = (
    ("↑ ↓", "Select a node. Also j, k, PgUp, PgDn, Home, End and a click."),
    ("← →", "Walk to a producer, or to a consumer."),
    ("Enter", "Go into an If, a Loop or a function. Backspace comes out."),
    ("c", "Go to the culprit, then to the findings' other nodes."),
    ("/", "Search names and operators. Esc ends the search."),
    ("o", "Order by the graph, by own error or by total error."),
    ("Tab, 1-5", "Change the view. Space scrolls it."),
    ("t", "Show the node's next tensor."),
    ("m", "Measure: get values that the run did not keep."),
    ("p", "Probe: convert this node alone, and run it on right inputs."),
    ("s", "Save this node's reproducer in the run folder."),
    ("q", "Quit."),
)
TERMS = (
    ("own", "The error that a node makes itself, on the target's inputs."),
    ("total", "Its error against the reference, with what it inherits."),
    ("●", "A finding names this node."),
    ("-", "Not known: not measured yet, or the target has no such tensor."),
    ("~", "Looking changed the outputs: a slightly different program's."),
)
DIALOG = """
{name} {{ align: center middle; }}
{name} > * {{
    width: 78; max-width: 100%; height: auto; max-height: 100%;
    border: round $primary; background: $surface; padding: 0 1;
}}
"""


class Chooser(ModalScreen[Entry]):
    DEFAULT_CSS = DIALOG.format(name="Chooser") + "Chooser OptionList { max-height: 16; }"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "dismiss", show=False)]

    def __init__(self, question: str, choices: Sequence[tuple[Text, Entry]]) -> None:
        super().__init__()
        self._question, self._choices = question, choices

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(Text.assemble((self._question, "bold"), ("  Enter goes there, Esc stays.", "dim")))
            yield OptionList(*(text for text, _ in self._choices), markup=False, compact=True)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._choices[event.option_index][1])


class Help(ModalScreen[None]):
    DEFAULT_CSS = DIALOG.format(name="Help")
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,enter", "dismiss", show=False)]

    def __init__(self, notes: Sequence[str]) -> None:
        super().__init__()
        self._notes = notes

    def compose(self) -> ComposeResult:
        rows = grid((key, Text(meaning)) for key, meaning in (*KEYS, ("", ""), *TERMS))
        with VerticalScroll():
            yield Static(Group(rows, *(Text(f"\n{note}", "yellow") for note in self._notes)))
