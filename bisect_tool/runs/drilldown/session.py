"""A run opened for looking into: its nodes, their errors, and what has been computed since."""

import difflib
from pathlib import Path

from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.model import Graph
from bisect_tool.graph.nested import Entry, Scope
from bisect_tool.runs.drilldown.bench import Bench, Probed, Saved
from bisect_tool.runs.drilldown.looks import Look, look_at_all, look_at_one
from bisect_tool.runs.drilldown.node_errors import UNKNOWN, Errors, finding_sites, merged, reported_errors
from bisect_tool.runs.drilldown.reported_graph import nested_graph_of
from bisect_tool.runs.folder import read_run
from bisect_tool.runs.stored import TensorPair, load_model, stored_pair, stored_tensors, usable_tolerance
from bisect_tool.search.result import Kind
from bisect_tool.text import NAME_LIMIT, listed, printable, quoted

KEPT_PROBES = 64
MOST_GUESSED = 20_000


class Session:
    """A finished run. Only `measure`, `probe` and `save` run anything: one at a time, while other threads may read."""

    def __init__(
        self,
        path: Path,
        python: Path | None = None,
        model: Path | None = None,
        target: str | None = None,
        device: str | None = None,
    ) -> None:
        self.result = result = read_run(path)
        self.tolerance = usable_tolerance(result)
        self.notes: list[str] = []
        """What is unavailable, and why."""
        graph = self._load_model(model)
        self.has_model = graph is not None
        self.graph = nested_graph_of(result, graph)
        unread = {each.reproducer for each in result.findings} - {each.reproducer for each in self.graph.roots}
        for folder in () if graph else sorted(filter(None, unread)):
            self.notes.append(f"The model in {printable(folder, 80)} is missing or cannot be read.")
        self.bench = Bench(result, model=model, python=python, target=target, device=device)
        self.sites = finding_sites(result, self.graph)
        self.errors = self._reported = reported_errors(result, self.graph)
        self._stored = {(each.tensor, each.role): each for each in stored_tensors(result)}
        self.looks: dict[Scope | Entry, Look] = {}
        self.probes: dict[Entry, Probed] = {}
        self.failures: dict[Scope, str] = {}
        """Why a graph could not be measured."""

    @property
    def culprits(self) -> list[Entry]:
        """Each finding's nodes, first the one where its error shows."""
        labels = (
            label
            for finding in self.result.findings
            for site in (finding.nodes, *finding.sites)
            for label in (site if finding.kind is Kind.DRIFT else reversed(site))
        )
        return [self.graph.by_label[label] for label in dict.fromkeys(labels) if label in self.graph.by_label]

    def find(self, name: str) -> Entry:
        """A node by its label, or by the label as it is printed."""
        labels = self.graph.by_label
        if found := labels.get(name) or next((labels[each] for each in labels if printable(each) == name), None):
            return found
        close = [label for label in labels if name.casefold() in label.casefold()]
        close = close or difflib.get_close_matches(name[:NAME_LIMIT], list(labels)[:MOST_GUESSED], n=3)
        guess = f" Did you mean {listed(map(quoted, close), most=3)}?" if close else ""
        raise UsageError(f"The run has no node {quoted(name)}.{guess} Without NODE, show lists them all.")

    def stored(self, tensor: str, role: str) -> TensorPair | None:
        """Its values in `.error/`."""
        return stored_pair(self.result, found) if (found := self._stored.get((tensor, role))) else None

    def look_for(self, entry: Entry) -> Look | None:
        """The look at this node that is most to be trusted."""
        looks = [look for key in (entry, entry.scope) if key and (look := self.looks.get(key))]
        return max(looks, key=lambda look: (bool(look.outputs_of(entry)), look.faithful), default=None)

    def can_measure_unasked(self, entry: Entry) -> bool:
        """A folder without its model may be a stranger's, and its target starts only when the user says so."""
        tried = entry.scope in self.looks or entry.scope in self.failures
        return self.has_model and not tried and self.bench.obstacle(entry) is None

    def measure(self, entry: Entry, closely: bool = False) -> Look:
        """Every node of this node's graph. `closely` goes on to this node alone if that gave no true values for it."""
        scope = self._runnable(entry)
        assert entry.node
        blamed = [(node, self.sites[each]) for node, each in scope.entries.items() if each in self.sites]
        try:
            stage = self.bench.stage(scope, [node for node, each in scope.entries.items() if self._fails(each)])
            if scope not in self.looks and scope not in self.failures:
                inner = [
                    n for n, b in blamed if b.finding.kind is Kind.FUSION and scope.entries[n].label != b.nodes[-1]
                ]
                self._add(scope, look_at_all(stage, [stage.prober.graph.by_label[node.label] for node in inner]))
        except (SetupError, UsageError) as error:
            self.failures[scope] = str(error)
            if not closely or isinstance(error, UsageError):
                raise
            stage = self.bench.stage(scope, [])
        look = self.look_for(entry)
        if closely and entry not in self.looks and not (look and look.faithful and look.outputs_of(entry)):
            self._add(entry, look_at_one(stage, stage.prober.graph.by_label[entry.node.label]))
        if (look := self.look_for(entry)) is None:
            raise SetupError(self.failures[scope])
        return look

    def probe(self, entry: Entry) -> Probed:
        self._runnable(entry)
        probed = self.bench.probe([entry])
        self.probes = dict([*self.probes.items(), (entry, probed)][-KEPT_PROBES:])
        return probed

    def save(self, entry: Entry) -> Saved:
        """A node that is only wrong together with others is saved with them."""
        scope, site = self._runnable(entry), self.sites.get(entry)
        together = site and site.finding.kind not in (Kind.DRIFT, Kind.UNEXPLAINED)
        group = [each for each in scope.entries.values() if site and each.label in site.nodes] if together else []
        return self.bench.save(group or [entry], entry.label)

    def _runnable(self, entry: Entry) -> Scope:
        if obstacle := self.bench.obstacle(entry):
            raise SetupError(obstacle)
        assert entry.scope
        return entry.scope

    def _fails(self, entry: Entry) -> bool:
        site = self.sites.get(entry)
        inside = (each for body in entry.bodies for each in body.entries.values())
        return bool(site and site.finding.kind in (Kind.UNSUPPORTED, Kind.CRASH)) or any(map(self._fails, inside))

    def _add(self, key: Scope | Entry, look: Look) -> None:
        """Replaces `looks` and `errors` instead of changing them, since another thread may be reading."""
        self.looks = {**self.looks, key: look}
        errors = dict(self.errors)
        for entry in key.entries.values() if isinstance(key, Scope) else [key]:
            best = self.look_for(entry)
            # A reproducer has other inputs than the model had, so its errors do not belong in the model's list.
            if not (best and entry.node and entry.scope) or entry.scope.reproducer:
                continue
            row = best.errors.get(entry.node.label)
            measured = Errors(row.own, row.total, not best.faithful) if row and row.total is not None else UNKNOWN
            reported = self._reported.get(entry, UNKNOWN)
            stands = entry in self.sites or not best.faithful or self.bench.other_version is not None
            errors[entry] = merged(reported, measured, stands, self.tolerance.relative)
        errors = {entry: each for entry, each in errors.items() if each != UNKNOWN}
        self.errors = errors

    def _load_model(self, moved_to: Path | None) -> Graph | None:
        try:
            return load_model(self.result, moved_to)
        except UsageError as error:
            if moved_to:
                raise UsageError(f"--model: {error} Expected the file whose SHA-256 is in report.json.") from None
            self.notes.append(f"{error} This is what the report and the reproducers hold; --model PATH adds the graph.")
            return None
