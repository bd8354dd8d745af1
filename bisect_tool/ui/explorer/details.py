"""The pane that shows the selected node, one view at a time."""

from rich.console import Group, RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical, VerticalScroll
from textual.widgets import Static, Tab, Tabs

from bisect_tool.graph.nested import Entry
from bisect_tool.runs.drilldown.facts import NodeFacts
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.text import printable
from bisect_tool.ui.explorer.module_tree import MODULE, ModuleTree
from bisect_tool.ui.node import charts, explanation, tables
from bisect_tool.ui.node.formatting import tail, tensor_heading

TENSOR_VIEWS = {"Values": tables.values_table, "Histogram": charts.histogram, "Heat map": charts.heat_map}
VIEWS = ("Why", "Node", *TENSOR_VIEWS)


class Details(Vertical):
    """The right pane: the selected node's name, a tab for each view, and the view."""

    DEFAULT_CSS = """
    Details { width: 1fr; padding-left: 1; }
    Details #title { height: 1; }
    Details VerticalScroll { height: 1fr; scrollbar-size-vertical: 1; scrollbar-gutter: stable; }
    """

    def __init__(self, session: Session, modules: ModuleTree) -> None:
        super().__init__()
        self.session, self._modules = session, modules
        self.entry: Entry | None = None
        self.facts: NodeFacts | None = None
        self.view, self.tensor = VIEWS[0], 0
        self.measuring = False
        self._title, self._body = Static(id="title"), Static(id="body")
        self._tabs = Tabs(*(Tab(view, id=f"view{number}") for number, view in enumerate(VIEWS)))
        self._scroll = VerticalScroll(self._body, can_focus=False)
        self._tabs.can_focus = False

    def compose(self) -> ComposeResult:
        yield from (self._title, self._tabs, self._scroll)

    def on_resize(self) -> None:
        self.draw()

    def on_tabs_tab_activated(self, event: Tabs.TabActivated) -> None:
        self.view = event.tab.label_text
        self._scroll.scroll_home(animate=False)
        self.draw()

    def choose_view(self, number: int) -> None:
        self._tabs.active = f"view{number % len(VIEWS)}"

    def turn_view(self, by: int) -> None:
        self.choose_view(int(self._tabs.active.removeprefix("view")) + by)

    def page(self) -> None:
        """Down a page, and from the end back to the top."""
        scroll = self._scroll
        at_end = scroll.scroll_y >= scroll.max_scroll_y
        scroll.scroll_to(y=0 if at_end else scroll.scroll_y + scroll.size.height - 1, animate=False)

    def next_tensor(self) -> None:
        self.tensor += 1
        self.draw()

    def show(self, entry: Entry, facts: NodeFacts | None) -> None:
        """No `facts` means that they are still being read."""
        if entry is not self.entry:
            self.tensor = 0
            self._scroll.scroll_home(animate=False)
        self.entry, self.facts = entry, facts
        self.draw()

    def draw(self) -> None:
        width = max(self.size.width - 1, 20)
        if self.entry is None:
            self._body.update(Text("" if self.session.graph.entries else "This run has no nodes to show."))
            return
        op_type = printable(self.entry.op_type, 24)
        name = tail(self.entry.label, max(width - len(op_type) - 1, 4))
        name.stylize("bold cyan")
        self._title.update(Text.assemble((op_type, "bold"), " ", name, no_wrap=True))
        if self.entry.op_type == MODULE:
            self._body.update(self._modules.description(self.entry))
        else:
            self._body.update(self._content(self.entry, self.facts, width) if self.facts else Text("Reading…", "dim"))

    def _content(self, entry: Entry, facts: NodeFacts, width: int) -> RenderableType:
        if self.view == "Why":
            return Group(
                explanation.why(self.session, entry, facts, width), *self._hint(entry, facts, errors_only=True)
            )
        if self.view == "Node":
            return tables.node_table(facts)
        if not facts.tensors:
            lines = facts.unavailable or ("A constant is the same on both sides. The Node view has its value.",)
            return Group(*map(Text, lines), *self._hint(entry, facts))
        place = self.tensor % len(facts.tensors)
        tensor = facts.tensors[place]
        more = [Text(f"Tensor {place + 1} of {len(facts.tensors)}: t shows the next.", "dim")]
        chart = TENSOR_VIEWS[self.view](tensor, width)
        return Group(
            *(more if len(facts.tensors) > 1 else []), tensor_heading(tensor), chart, *self._hint(entry, facts)
        )

    def _hint(self, entry: Entry, facts: NodeFacts, errors_only: bool = False) -> list[Text]:
        untrue = facts.errors.disturbed or any(each.disturbed for each in facts.tensors)
        lacking = facts.lacks_values and not (errors_only and (facts.finding or facts.errors.total is not None))
        if not (untrue or lacking) or self.session.target.obstacle(entry):
            return []
        if self.measuring:
            return [Text("Measuring…", "italic")]
        return [Text("p probes it alone." if entry in self.session.measured else "m measures it; p probes it alone.")]
