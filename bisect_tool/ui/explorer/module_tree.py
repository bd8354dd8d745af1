"""The list of nodes folded by the torch modules that they come from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from bisect_tool.graph.nested import Entry
from bisect_tool.graph.source import module_path
from bisect_tool.runs.drilldown.node_errors import UNKNOWN, Errors, FindingSite
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.text import counted, printable
from bisect_tool.ui.node.formatting import error_text, name_text, site_colour

MODULE = "(module)"
"""The operator of an entry that stands for a module."""


class ModuleTree:
    """An entry for each module, the nodes at any depth under it, and whether it is open."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.members: dict[Entry, list[Entry]] = defaultdict(list)
        self.parents: dict[Entry, list[Entry]] = {}
        """The modules around a node or a module, the outermost first."""
        self.opened: set[Entry] = set()
        modules: dict[str, Entry] = {}
        for entry in session.graph.entries:
            path = module_path(entry.source.module if entry.source else "")
            self.parents[entry] = around = [modules.setdefault(each, Entry(each, MODULE)) for each in path]
            for depth, module in enumerate(around):
                self.members[module].append(entry)
                self.parents.setdefault(module, around[:depth])

    def rows(self, nodes: Iterable[Entry], all_open: bool) -> list[Entry]:
        """Each module stands where the first of its `nodes` does."""
        children: dict[Entry | None, dict[Entry, None]] = defaultdict(dict)
        for node in nodes:
            for parent, child in zip([None, *self.parents[node]], [*self.parents[node], node], strict=True):
                children[parent][child] = None

        def under(parent: Entry | None) -> Iterator[Entry]:
            for child in children[parent]:
                yield child
                if child in self.members and (all_open or child in self.opened):
                    yield from under(child)

        return list(under(None))

    def errors(self, module: Entry) -> Errors:
        """The largest among its nodes."""
        known = [self._session.errors.get(each, UNKNOWN) for each in self.members[module]]
        own = max((each.own for each in known if each.own is not None), default=None)
        total = max((each.total for each in known if each.total is not None), default=None)
        return Errors(own, total, any(each.disturbed for each in known))

    def site(self, module: Entry) -> FindingSite | None:
        sites = filter(None, map(self._session.sites.get, self.members[module]))
        return min(sites, key=lambda each: each.harmless, default=None)

    def description(self, module: Entry) -> RenderableType:
        session, members = self._session, self.members[module]
        measured = [each for each in members if session.errors.get(each, UNKNOWN).own is not None]
        lines = [Text(f"A module of {counted(len(members), 'node')}, {len(measured):,} of them measured.", "bold")]
        if worst := max(measured, key=lambda each: session.errors[each].own or 0, default=None):
            error = error_text(session.errors[worst].own)
            lines.append(Text.assemble(f"The largest own error is {error}, at ", name_text(worst.label), "."))
        if site := self.site(module):
            lines.append(Text(printable(site.finding.summary), site_colour(site)))
        return Group(*lines, Text("Enter opens and closes it.", "dim"))
