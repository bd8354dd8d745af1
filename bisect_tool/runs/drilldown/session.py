"""A run opened for looking into: its nodes, their errors, and what has been computed since."""

import difflib
from pathlib import Path

from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.model import Graph
from bisect_tool.graph.nested import Entry, Scope
from bisect_tool.runs.drilldown.live_target import LiveTarget, Probed, Saved
from bisect_tool.runs.drilldown.measurements import Measurement, measure_all, measure_one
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
        self.target = LiveTarget(result, model=model, python=python, target=target, device=device)
        self.sites = finding_sites(result, self.graph)
        self.errors = self._reported = reported_errors(result, self.graph)
        self._stored = {(each.tensor, each.role): each for each in stored_tensors(result)}
        self.measured: dict[Scope | Entry, Measurement] = {}
        self.probes: dict[Entry, Probed] = {}
        self.failures: dict[Scope, str] = {}
        """Why a graph could not be measured."""

    @property
    def culprits(self) -> list[Entry]:
        """Each finding's nodes, first the one where its error shows."""
        labels = (
            label
            for finding in self.result.causes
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

    def measured_at(self, entry: Entry) -> Measurement | None:
        """The measurement of this node that is most to be trusted."""
        known = [found for key in (entry, entry.scope) if key and (found := self.measured.get(key))]
        return max(known, key=lambda found: (bool(found.outputs_of(entry)), found.faithful), default=None)

    def can_measure_unasked(self, entry: Entry) -> bool:
        """A folder without its model may be a stranger's, and its target starts only when the user says so."""
        tried = entry.scope in self.measured or entry.scope in self.failures
        return self.has_model and not tried and self.target.obstacle(entry) is None

    def measure(self, entry: Entry, closely: bool = False) -> Measurement:
        """Every node of this node's graph. `closely` goes on to this node alone if that gave no true values for it."""
        scope = self._runnable(entry)
        assert entry.node
        try:
            failing = [node for node, each in scope.entries.items() if self._fails(each)]
            converted = self.target.converted(scope, failing)
            if scope not in self.measured and scope not in self.failures:
                fusions = (each.nodes for each in self.sites.values() if each.finding.kind is Kind.FUSION)
                inner = {label for nodes in fusions for label in nodes[:-1]}
                fused = [converted.prober.graph.by_label[n.label] for n, e in scope.entries.items() if e.label in inner]
                self._add(scope, measure_all(converted, fused))
        except (SetupError, UsageError) as error:
            self.failures[scope] = str(error)
            if not closely or isinstance(error, UsageError):
                raise
            converted = self.target.converted(scope, [])
        found = self.measured_at(entry)
        if closely and entry not in self.measured and not (found and found.faithful and found.outputs_of(entry)):
            self._add(entry, measure_one(converted, converted.prober.graph.by_label[entry.node.label]))
        if (found := self.measured_at(entry)) is None:
            raise SetupError(self.failures[scope])
        return found

    def probe(self, entry: Entry) -> Probed:
        self._runnable(entry)
        probed = self.target.probe([entry])
        self.probes = dict([*self.probes.items(), (entry, probed)][-KEPT_PROBES:])
        return probed

    def save(self, entry: Entry) -> Saved:
        """A node that is only wrong together with others is saved with them."""
        scope, site = self._runnable(entry), self.sites.get(entry)
        together = site and site.finding.kind not in (Kind.DRIFT, Kind.UNEXPLAINED)
        group = [each for each in scope.entries.values() if site and each.label in site.nodes] if together else []
        return self.target.save(group or [entry], entry.label)

    def _runnable(self, entry: Entry) -> Scope:
        if obstacle := self.target.obstacle(entry):
            raise SetupError(obstacle)
        assert entry.scope
        return entry.scope

    def _fails(self, entry: Entry) -> bool:
        sites = filter(None, map(self.sites.get, (entry, *entry.inner)))
        return any(each.finding.kind in (Kind.UNSUPPORTED, Kind.CRASH) for each in sites)

    def _add(self, key: Scope | Entry, found: Measurement) -> None:
        """Replaces `measured` and `errors` instead of changing them, since another thread may be reading."""
        self.measured = {**self.measured, key: found}
        errors = dict(self.errors)
        for entry in key.entries.values() if isinstance(key, Scope) else [key]:
            best = self.measured_at(entry)
            # A reproducer has other inputs than the model had, so its errors do not belong in the model's list.
            if not (best and entry.node and entry.scope) or entry.scope.reproducer:
                continue
            row = best.errors.get(entry.node.label)
            measured = Errors(row.own, row.total, not best.faithful) if row and row.total is not None else UNKNOWN
            reported = self._reported.get(entry, UNKNOWN)
            stands = entry in self.sites or not best.faithful or self.target.other_version is not None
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
