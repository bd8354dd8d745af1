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

from bisect_tool.graph.nested import Entry
from bisect_tool.ui.tables import compact_grid

# A key, what it does, its word in the bottom line, and its rank there: a narrow terminal drops the highest first.
KEYS = (
    ("↑↓", "Select a node. Also j, k, PgUp, PgDn, Home, End and a click.", "", 5),
    ("←→", "Walk to a producer, or to a consumer.", "walk", 1),
    ("Enter", "Go into an If, a Loop or a function. Backspace comes out.", "body", 4),
    ("Tab", "Change the view. So do 1 to 5.", "view", 1),
    ("Space", "Scroll the view.", "scroll", 3),
    ("/", "Search nodes, operators, tensors and modules. Esc ends that.", "find", 1),
    ("o", "Order by the graph, by own error or by total error.", "order", 2),
    ("f", "Fold by module. Enter opens one, and Backspace closes it.", "fold", 2),
    ("c", "Go to the culprit, then to the findings' other nodes.", "culprit", 3),
    ("t", "Show the node's next tensor.", "", 5),
    ("m", "Measure: get values that the run did not keep.", "measure", 4),
    ("p", "Probe: convert this node alone, and run it on right inputs.", "probe", 1),
    ("s", "Save this node's reproducer in the run folder.", "save", 1),
    ("?", "Show or hide this list.", "keys", 0),
    ("q", "Quit.", "quit", 0),
)
TERMS = (
    ("own", "The error that a node makes itself, on the target's inputs."),
    ("total", "Its error against the reference, with what it inherits."),
    ("●", "A finding names this node."),
    ("-", "Not known: not measured yet, or the target has no such tensor."),
    ("~", "May be off: reading inner tensors changed the outputs."),
)
DIALOG = """
{name} {{ align: center middle; }}
{name} > * {{
    width: 78; max-width: 100%; height: auto; max-height: 100%;
    border: round $primary; background: $surface; padding: 0 1;
}}
"""


class Chooser(ModalScreen[Entry]):
    """A dialog that asks which of several nodes to go to."""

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
    """A dialog with the keys, the marks and the run's notes."""

    DEFAULT_CSS = DIALOG.format(name="Help")
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,enter", "dismiss", show=False)]

    def __init__(self, notes: Sequence[str]) -> None:
        super().__init__()
        self._notes = notes

    def compose(self) -> ComposeResult:
        rows = compact_grid((*(key[:2] for key in KEYS), ("", ""), *TERMS))
        with VerticalScroll():
            yield Static(Group(rows, *(Text(f"\n{note}", "yellow") for note in self._notes)))
