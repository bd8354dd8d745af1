"""The list of nodes. It draws only the lines in view, so its length costs nothing."""

from collections.abc import Iterable
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from bisect_tool.graph.nested import Entry
from bisect_tool.runs.drilldown.node_errors import UNKNOWN
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.text import counted, printable
from bisect_tool.ui.explorer.module_tree import MODULE, ModuleTree
from bisect_tool.ui.node.formatting import error_style, error_text, site_colour, tail

ORDERS = ("graph", "own", "total")
ERRORS_WIDTH = 16
OPERATOR_WIDTH = 13
ROOM_FOR_OPERATOR = 52
MOST_INDENT = 8


class NodeList(ScrollView, can_focus=True):
    """The left pane: the nodes with their errors, filtered and sorted."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"node-list--cursor"}
    DEFAULT_CSS = """
    NodeList { height: 1fr; overflow: hidden scroll; scrollbar-size-vertical: 1; }
    NodeList > .node-list--cursor { background: $primary 45%; text-style: bold; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "step(-1)", show=False),
        Binding("down,j", "step(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "end(0)", show=False),
        Binding("end", "end(-1)", show=False),
    ]

    class Moved(Message):
        """The selected node, or the rows, changed."""

    def __init__(self, session: Session, selected: Entry | None) -> None:
        super().__init__()
        self.session, self.selected = session, selected
        self.order, self.words = ORDERS[0], ""
        self.rows: list[Entry] = []
        self._matches = 0
        self._places: dict[Entry, int] = {}
        self._limit = session.tolerance.relative
        self.modules, self.folded = ModuleTree(session), False
        self._searched = {each: _searched_text(each) for each in session.graph.entries}

    def on_mount(self) -> None:
        self.arrange_rows()

    def on_resize(self) -> None:
        self._reveal(centre=True)

    def arrange_rows(self) -> None:
        """Filter and sort anew. The selected node stays so if it is still listed."""
        words, errors = self.words.casefold().split(), self.session.errors
        rows: Iterable[Entry] = self.session.graph.entries
        for word in words:
            rows = [each for each in rows if word in self._searched[each]]
        if self.order != "graph":
            known = {entry: getattr(each, self.order) for entry, each in errors.items()}
            rows = sorted(rows, key=lambda each: 1 if (error := known.get(each)) is None else -error)
        self.rows = list(rows)
        self._matches = len(self.rows)
        if self.folded:
            self.rows = self.modules.rows(self.rows, all_open=bool(words))
        self._places = {entry: place for place, entry in enumerate(self.rows)}
        self.virtual_size = Size(0, len(self.rows))
        if self.rows and self.selected not in self._places:
            self.selected = self.rows[0]
        self.call_after_refresh(self._reveal)
        self.refresh()
        self.post_message(self.Moved())

    def fold(self, folded: bool) -> None:
        """Folding leaves open the modules around the selected node."""
        self.folded, self.modules.opened = folded, set()
        if entry := self.selected:
            self.select(self.modules.members[entry][0] if entry.op_type == MODULE else entry)
        self.arrange_rows()

    def open_module(self, module: Entry, opened: bool) -> None:
        (self.modules.opened.add if opened else self.modules.opened.discard)(module)
        self.selected = module
        self.arrange_rows()

    def select(self, entry: Entry) -> None:
        self.selected = entry
        if self.folded and not self.modules.opened.issuperset(self.modules.parents[entry]):
            self.modules.opened.update(self.modules.parents[entry])
            self.arrange_rows()
        self._reveal()
        self.refresh()
        self.post_message(self.Moved())

    def lists(self, entry: Entry) -> bool:
        return entry in self._places

    def action_step(self, by: int) -> None:
        if self.selected in self._places:
            self.select(self.rows[min(max(self._places[self.selected] + by, 0), len(self.rows) - 1)])

    def action_page(self, by: int) -> None:
        self.action_step(by * max(self.size.height - 1, 1))

    def action_end(self, place: int) -> None:
        if self.rows:
            self.select(self.rows[place])

    def on_click(self, event: events.Click) -> None:
        if (place := event.y + self.scroll_offset.y) < len(self.rows):
            self.select(self.rows[place])

    def heading(self) -> Text:
        total = len(self.session.graph.entries)
        count = f"{total:,} nodes" if self._matches == total else f"{self._matches:,} of {total:,}"
        own, whole = (f"{'▼' if self.order == each else ''}{each}" for each in ORDERS[1:])
        return Text(f"  {count}".ljust(self._width - ERRORS_WIDTH) + f"{own:>8}{whole:>8}", "bold", no_wrap=True)

    def render_line(self, y: int) -> Strip:
        place, base = y + self.scroll_offset.y, self.rich_style
        if place >= len(self.rows):
            line = Text("  No node matches." if place == 0 else "", "dim")
        else:
            line = self._row(self.rows[place])
            if self.rows[place] is self.selected:
                base = self.get_component_rich_style("node-list--cursor")
        console = self.app.console
        strip = Strip(Text.assemble(line).render(console, end="")).apply_style(base)
        return strip.crop_extend(0, self._width, base)

    @property
    def _width(self) -> int:
        return self.scrollable_content_region.width

    def _row(self, entry: Entry) -> Text:
        session, width = self.session, self._width
        errors, site = session.errors.get(entry, UNKNOWN), session.sites.get(entry)
        depth = len(self.modules.parents[entry]) if self.folded else entry.depth if self.order == "graph" else 0
        indent, label, kind = "│" * min(depth, MOST_INDENT), entry.label, entry.op_type
        if members := self.modules.members.get(entry):
            errors, site = self.modules.errors(entry), self.modules.site(entry)
            indent += "▾ " if self.words or entry in self.modules.opened else "▸ "
            label, kind = label.rpartition(".")[2], counted(len(members), "node")
        mark = ("●", site_colour(site)) if site else ("▾" if entry.bodies else " ", "dim")
        operator = Text(" " + printable(kind, 40), "dim")
        operator.truncate(OPERATOR_WIDTH if width >= ROOM_FOR_OPERATOR else 0, pad=True)
        room = max(width - 2 - len(indent) - operator.cell_len - ERRORS_WIDTH, 1)
        name = tail(label, room)
        name.truncate(room, pad=True)
        name.stylize(site_colour(site) if site else "dim" if entry.is_constant else "")
        numbers = (
            (error_text(each, errors.disturbed).rjust(8), error_style(each, self._limit))
            for each in (errors.own, errors.total)
        )
        pointer = "›" if entry is self.selected else " "  # noqa: RUF001  # For terminals without colour.
        return Text.assemble(mark, pointer, (indent, "dim"), name, operator, *numbers)

    def _reveal(self, centre: bool = False) -> None:
        if self.selected not in self._places:
            return
        place, top, height = self._places[self.selected], self.scroll_offset.y, self.size.height
        if centre or not top - 1 <= place <= top + height:
            self.scroll_to(y=max(place - height // 2, 0), animate=False, immediate=True)
        else:
            self.scroll_to_region(Region(0, place, 1, 1), animate=False, immediate=True)


def _searched_text(entry: Entry) -> str:
    tensors = (*entry.node.reads, *entry.node.writes) if entry.node else ()
    place = (entry.source.module, entry.source.module_class, entry.source.file) if entry.source else ()
    return printable(" ".join((entry.label, entry.op_type, *tensors, *place))).casefold()
