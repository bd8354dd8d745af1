"""The explorer's screen and keys."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from rich.console import Group
from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.timer import Timer
from textual.widgets import Input, Static

from bisect_tool.graph.nested import Entry, Scope
from bisect_tool.report import phrases
from bisect_tool.runs.drilldown.node_errors import UNKNOWN
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.text import printable
from bisect_tool.ui.explorer.background import Background, Finished, Read, Status
from bisect_tool.ui.explorer.banner import COLOURS, banner, key_line
from bisect_tool.ui.explorer.details import TENSOR_VIEWS, VIEWS, Details
from bisect_tool.ui.explorer.dialogs import Chooser, Help
from bisect_tool.ui.explorer.module_tree import MODULE
from bisect_tool.ui.explorer.node_list import ORDERS, NodeList
from bisect_tool.ui.node.formatting import error_text, measured_text, name_text, probe_text, saved_text

REST_SECONDS = 0.4  # A node that is only passed over is no demand for its values.
STALE_SECONDS = 0.15


class Explorer(App[None]):
    """The full-screen application: the list of nodes beside the selected node's details."""

    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "NodeList, OptionList, Help > VerticalScroll"
    TITLE = "bisect-model"
    CSS = """
    #banner { height: auto; max-height: 6; padding: 0 1; background: $panel; }
    #left { width: 45%; min-width: 30; max-width: 76; border-right: solid $panel-lighten-2; }
    #heading, #keys { height: 1; }
    #legend { height: 2; padding-left: 1; color: $text-muted; }
    #search { display: none; }
    #status { height: auto; max-height: 3; padding: 0 1; display: none; }
    #keys { background: $panel; padding: 0 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "walk(-1)", priority=True),
        Binding("right,l", "walk(1)", priority=True),
        Binding("tab", "turn(1)", priority=True),
        Binding("shift+tab", "turn(-1)", priority=True),
        *(Binding(str(number + 1), f"view({number})") for number in range(len(VIEWS))),
        *[("enter", "enter", ""), ("backspace", "leave", ""), ("c", "culprit", "")],
        *[("slash", "search", ""), ("escape", "end_search", ""), ("o", "order", ""), ("f", "fold", "")],
        *[("space", "page", ""), ("t", "tensor", ""), ("question_mark", "keys", ""), ("q,ctrl+c", "quit", "")],
        *[("m", "measure", ""), ("p", "probe", ""), ("s", "save", "")],
    ]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.ansi_theme_dark = COLOURS
        self.nodes = NodeList(session, next(iter([*session.culprits, *session.graph.entries[:1]]), None))
        self.details = Details(session, self.nodes.modules)
        self.background = Background(session, self.post_message)
        self._search = Input(placeholder="node, operator, tensor or module", id="search", compact=True, max_length=200)
        self._status, self._heading, self._keys = (Static(id=each) for each in ("status", "heading", "keys"))
        self._opened_on = self.nodes.selected
        self._tried: set[Scope | None] = set()
        self._rest: Timer | None = None

    def compose(self) -> ComposeResult:
        yield Static(banner(self.session.result), id="banner")
        with Horizontal():
            with Vertical(id="left"):
                yield from (self._heading, self._search, self.nodes)
                yield Static("own: error made by the node\ntotal: with what it inherits", id="legend")
            yield self.details
        yield from (self._status, self._keys)

    def on_mount(self) -> None:
        if self.session.notes:
            self._say(Text(self.session.notes[0], "yellow"))
        elif self._opened_on and not self.session.result.survey and self.session.can_measure_unasked(self._opened_on):
            self._say(Text("The run did not keep the errors shown as -. Move to a node to measure them.", "dim"))

    def on_resize(self) -> None:
        self._keys.update(key_line(self.size.width - 2))
        self.call_after_refresh(lambda: self._heading.update(self.nodes.heading()))

    def on_unmount(self) -> None:
        self.background.close()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Under a dialog no key reaches the nodes, and in the search box the arrows are the text's."""
        if action == "quit":
            return True
        return len(self.screen_stack) == 1 and not (action == "walk" and self.focused is self._search)

    def on_node_list_moved(self) -> None:
        self._heading.update(self.nodes.heading())
        if (entry := self.nodes.selected) and entry.op_type == MODULE:
            self.details.show(entry, None)
        elif entry:
            self.background.read(entry)
            self.set_timer(STALE_SECONDS, partial(self._drop_stale, entry))
        if entry is not self._opened_on:
            self._opened_on = None
            self._demand_soon()

    def on_tabs_tab_activated(self) -> None:
        if self.details.view in TENSOR_VIEWS:
            self._demand_soon()

    def on_read(self, message: Read) -> None:
        if message.entry is self.nodes.selected:
            self.details.show(message.entry, message.facts)
            self.on_tabs_tab_activated()

    def on_status(self, message: Status) -> None:
        self._say(message.text)

    def on_finished(self, message: Finished) -> None:
        self.background.pending.discard(message.task)
        self.details.measuring = any(name == "measure" for name, _ in self.background.pending)
        self._say(message.text)
        self.nodes.arrange_rows()

    def on_input_changed(self, event: Input.Changed) -> None:
        self.nodes.words = event.value
        self.nodes.arrange_rows()

    def on_input_submitted(self) -> None:
        self._search.display = bool(self._search.value)
        self.nodes.focus()

    def action_search(self) -> None:
        self._search.display = True
        self.set_focus(self._search)

    def action_end_search(self) -> None:
        self._search.value = self.nodes.words = ""
        self._search.display = self._status.display = False
        self.set_focus(self.nodes)
        self.nodes.arrange_rows()

    def action_order(self) -> None:
        nodes = self.nodes
        nodes.order = ORDERS[(ORDERS.index(nodes.order) + 1) % len(ORDERS)]
        nodes.arrange_rows()
        if nodes.order != "graph":
            nodes.action_end(0)
            self._demand_soon()

    def action_fold(self) -> None:
        if self.nodes.modules.members:
            self.nodes.fold(not self.nodes.folded)
        else:
            self._say(Text("This model does not say which module each node is from. torch's exporter records that."))

    def action_walk(self, direction: int) -> None:
        if (entry := self.nodes.selected) and entry.op_type == MODULE:
            self.nodes.open_module(entry, direction > 0)
        elif entry:
            word, found = ("producer", entry.producers) if direction < 0 else ("consumer", entry.consumers)
            partly = not entry.scope or entry.scope.reproducer
            none = f"Its {word}s are not known without the model." if partly else f"It has no {word}."
            self._choose(f"Which {word}?", [(self._described(each), each) for each in found], none)

    def action_enter(self) -> None:
        if (entry := self.nodes.selected) and entry.op_type == MODULE:
            self.nodes.open_module(entry, entry not in self.nodes.modules.opened)
        elif entry:
            bodies = [each for each in entry.bodies if each.entries]
            choices = [(Text(printable(each.name, 60)), next(iter(each.entries.values()))) for each in bodies]
            self._choose("Which body?", choices, "It has no body to go into.")

    def action_leave(self) -> None:
        entry = self.nodes.selected
        if entry and self.nodes.folded and (around := self.nodes.modules.parents[entry]):
            self.nodes.open_module(around[-1], False)
        else:
            self._choose("", [(Text(), entry.holder)] if entry and entry.holder else [], "It is not inside a body.")

    def action_culprit(self) -> None:
        culprits, here = self.session.culprits, self.nodes.selected
        after = culprits.index(here) + 1 if here in culprits else 0
        self._choose("", [(Text(), each) for each in (culprits * 2)[after : after + 1]], "No finding names a node.")

    def action_view(self, number: int) -> None:
        self.details.choose_view(number)

    def action_turn(self, by: int) -> None:
        self.details.turn_view(by)

    def action_page(self) -> None:
        self.details.page()

    def action_tensor(self) -> None:
        self.details.next_tensor()

    def action_keys(self) -> None:
        self.push_screen(Help([*self.session.notes, *map(printable, phrases.remarks(self.session.result))]))

    def action_measure(self) -> None:
        self._ask("measure", lambda entry: measured_text(self.session.measure(entry, closely=True)))

    def action_probe(self) -> None:
        self._ask(
            "probe", lambda entry: Text.assemble(name_text(entry.label), ": ", probe_text(self.session.probe(entry)))
        )

    def action_save(self) -> None:
        self._ask("save", lambda entry: saved_text(self.session.save(entry), self.session.sites.get(entry)))

    def _ask(self, name: str, work: Callable[[Entry], Text]) -> None:
        if (entry := self.nodes.selected) is None:
            return
        if entry.op_type == MODULE:
            self._say(Text(f"Open the module, and choose a node to {name}."))
            return
        if obstacle := self.session.target.obstacle(entry):
            self._say(Text(f"Cannot {name} this node. {obstacle}", "yellow"))
            return
        self._say(Text("Waiting for the target to finish…" if self.background.pending else "Working…", "italic"))
        self.background.run((name, entry), partial(work, entry))
        self.details.measuring = self.details.measuring or name == "measure"
        self.details.draw()

    def _demand_soon(self) -> None:
        if self._rest:
            self._rest.stop()
        self._rest = self.set_timer(REST_SECONDS, self._demand)

    def _demand(self) -> None:
        entry, details = self.nodes.selected, self.details
        if not entry or details.measuring or entry.scope in self._tried or not self.session.can_measure_unasked(entry):
            return
        lacks_values = details.entry is entry and details.facts and details.facts.lacks_values
        unsurveyed = entry.holder or not self.session.result.survey
        if (lacks_values and details.view in TENSOR_VIEWS) or (unsurveyed and entry not in self.session.errors):
            self._tried.add(entry.scope)  # However it ends, it is not begun again unasked.
            self._ask("measure", lambda each: measured_text(self.session.measure(each)))

    def _drop_stale(self, entry: Entry) -> None:
        if entry is self.nodes.selected and self.details.entry is not entry:
            self.details.show(entry, None)

    def _choose(self, question: str, choices: Sequence[tuple[Text, Entry]], none: str) -> None:
        if len(choices) > 1:
            self.push_screen(Chooser(question, choices), self._go_to)
        elif choices:
            self._go_to(choices[0][1])
        else:
            self._say(Text(none))

    def _go_to(self, entry: Entry | None) -> None:
        if entry:
            if not self.nodes.lists(entry):
                self.action_end_search()
            self.nodes.select(entry)

    def _described(self, entry: Entry) -> Text:
        errors = self.session.errors.get(entry, UNKNOWN)
        total = f"  total {error_text(errors.total, errors.disturbed)}"
        return Text.assemble(printable(entry.op_type, 40), " ", name_text(entry.label), (total, "dim"))

    def _say(self, text: Text) -> None:
        self._status.update(Group(text))  # A bare Text's "green" would be read as the dark one of CSS.
        self._status.display = True
