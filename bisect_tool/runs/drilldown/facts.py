"""All that is known of one node, from the run folder and from what has been computed since."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bisect_tool.compare.difference import Difference
from bisect_tool.graph.describe import attributes_of
from bisect_tool.graph.nested import Entry
from bisect_tool.graph.source import Source
from bisect_tool.runs.drilldown.node_errors import SHOWN_ALONE, UNKNOWN, Errors, FindingSite
from bisect_tool.runs.drilldown.ports import Port, ports_of
from bisect_tool.runs.drilldown.reported_graph import OUTPUT
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.runs.drilldown.tensors import TensorFacts, tensor_facts
from bisect_tool.runs.drilldown.tie_scores import ContestedChoice, contested_choices
from bisect_tool.runs.stored import TensorPair, reproducer_pair
from bisect_tool.search.result import Finding, Kind
from bisect_tool.text import counted, printable, shape_text

WHOLE_MODEL = "in the whole model"


@dataclass(frozen=True)
class Body:
    """A graph that a node holds, and how many nodes it has."""

    name: str
    nodes: int


@dataclass(frozen=True)
class NodeFacts:
    """All that `show` and `explore` say of one node."""

    node: str
    op_type: str
    inside: str | None
    """The node whose body this one is in."""
    body: str | None
    source: Source | None
    errors: Errors
    own_includes: tuple[str, ...]
    """Producers whose outputs the target lost, so that their errors count as this node's own."""
    attributes: dict[str, str]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    bodies: tuple[Body, ...]
    finding: Finding | None
    site: tuple[str, ...]
    choices: tuple[ContestedChoice, ...]
    tensors: tuple[TensorFacts, ...]
    lacks_values: bool
    unavailable: tuple[str, ...]


def facts_of(session: Session, entry: Entry) -> NodeFacts:
    site = session.sites.get(entry)
    operator = next((each for each in site.finding.operators if each.node == entry.label), None) if site else None
    tensors = sorted(_outputs(session, entry, site), key=lambda each: not each.difference.differs)
    lacks_values = not entry.is_constant and not any(each.reference for each in tensors)
    unavailable = [_why_no_values(session, entry)] if lacks_values else []
    inputs, outputs = (_sized(session, entry, ports) for ports in ports_of(entry, operator))
    choices: tuple[ContestedChoice, ...] = ()
    if site and site.finding.tie and site.nodes == site.finding.nodes:
        kept = {port.tensor: session.stored(port.tensor, "culprit") for port in inputs}
        choices = contested_choices(site.finding.tie, operator, next(iter(kept.values()), None))
        tensors += [_facts(session, name, "input", "kept by the run", pair) for name, pair in kept.items() if pair]
    if probed := session.probes.get(entry):
        probe, source = probed.probe, "probed alone, on the reference's inputs"
        pairs = {name: TensorPair(probe.expected[name], probe.actual[name]) for name in probe.errors}
        tensors += [_facts(session, name, "output", source, pair) for name, pair in pairs.items()]
    return NodeFacts(
        node=entry.label,
        op_type=entry.op_type,
        inside=entry.holder.label if entry.holder else None,
        body=entry.scope.name if entry.scope and entry.holder else None,
        source=entry.source or (operator.source if operator else None),
        errors=session.errors.get(entry, UNKNOWN),
        own_includes=_lost_producers(session, entry, site),
        attributes=attributes_of(entry.node.proto) if entry.node else operator.attributes if operator else {},
        inputs=inputs,
        outputs=outputs,
        bodies=tuple(Body(body.name, len(body.entries)) for body in entry.bodies),
        finding=site.finding if site else None,
        site=site.nodes if site else (),
        choices=choices,
        tensors=tuple(tensors),
        lacks_values=lacks_values,
        unavailable=tuple(unavailable),
    )


def _facts(
    session: Session, name: str, role: str, source: str, pair: TensorPair, is_output: bool = False
) -> TensorFacts:
    tolerance = session.tolerance
    return tensor_facts(name, role, source, pair, tolerance if is_output else tolerance.inside())


def _outputs(session: Session, entry: Entry, site: FindingSite | None) -> Iterator[TensorFacts]:
    """The run's own values come first, since they are what the finding rests on."""
    kept = list(_stored_outputs(session, entry, site))
    yield from kept
    if found := session.measured_at(entry):
        settled = {each.difference.tensor for each in kept if each.reference and WHOLE_MODEL in each.source}
        source = f"measured {found.converted.where}"
        if version := session.target.other_version:
            source += f", with version {version} and not the run's"
        prober = found.converted.prober
        for name in found.outputs_of(entry):
            if name not in settled:
                pair, is_output = (
                    TensorPair(prober.values[name], found.values[name]),
                    prober.untouched and name in prober.graph.outputs,
                )
                yield replace(_facts(session, name, "output", source, pair, is_output), disturbed=not found.faithful)


def _stored_outputs(session: Session, entry: Entry, site: FindingSite | None) -> Iterator[TensorFacts]:
    result, scope = session.result, entry.scope
    names = list(entry.node.writes if entry.node else ())
    if entry.op_type == OUTPUT:
        names = [entry.label.removesuffix(f" {OUTPUT}")]
    # Only a finding's own graph is searched for its tensors, since two bodies may use the same names.
    findings = {id(b.finding): b.finding for e, b in session.sites.items() if e.scope is scope and not b.harmless}
    if site and site.finding.nodes[-1:] == (entry.label,):
        made = scope.graph.producer if scope else {}
        names += [each.tensor for each in site.finding.differences if each.tensor not in made]
        findings[id(site.finding)] = site.finding
    outputs = {each.tensor: each for each in result.outputs} if not entry.holder else {}
    for name in dict.fromkeys(names):
        owner = next((f for f in findings.values() if any(each.tensor == name for each in f.differences)), None)
        how = _how(owner) if owner else WHOLE_MODEL
        if name in outputs and (pair := session.stored(name, "output")):
            yield _facts(session, name, "output", f"kept by the run, {WHOLE_MODEL}", pair, is_output=True)
        elif findings and (pair := session.stored(name, "culprit")):
            yield _facts(session, name, "output", f"kept by the run, {how}", pair)
        elif owner and (pair := reproducer_pair(result, owner, name)):
            yield _facts(session, name, "output", "kept by the run, in the reproducer", pair)
        elif name in outputs:
            yield _reported(session, outputs[name], WHOLE_MODEL)
        elif owner:
            yield _reported(session, next(each for each in owner.differences if each.tensor == name), how)


def _how(finding: Finding) -> str:
    if finding.kind not in SHOWN_ALONE:
        return WHOLE_MODEL
    what = "the node" if len(finding.nodes) == 1 else f"the {counted(len(finding.nodes), 'node')}"
    return f"from {what} alone"


def _reported(session: Session, difference: Difference, how: str) -> TensorFacts:
    limit = session.tolerance.relative if difference.dtype.startswith("float") else 0.0
    return TensorFacts("output", f"from the report, {how}", difference, limit)


def _why_no_values(session: Session, entry: Entry) -> str:
    site = session.sites.get(entry)
    if site and site.finding.kind in (Kind.UNSUPPORTED, Kind.CRASH):
        return "The target fails here, so it has no values."
    if session.measured_at(entry):
        if entry.scope and entry.node and entry.scope.graph.is_static(entry.node):
            return "Its output follows from weights and shapes alone, so converters fold it away."
        return "Its output was not read: the target fuses it away, or exposing it would undo a fusion."
    problem = session.target.obstacle(entry) or (session.failures.get(entry.scope) if entry.scope else None)
    return f"The run folder does not hold its values. {printable(problem or '', 400)}".strip()


def _lost_producers(session: Session, entry: Entry, site: FindingSite | None) -> tuple[str, ...]:
    errors, scope = session.errors, entry.scope
    taken_alone = entry in session.measured or (site and site.finding.kind in SHOWN_ALONE)
    if not scope or taken_alone or errors.get(entry, UNKNOWN).own is None:
        return ()
    lost = (each for each in entry.producers if each.scope is scope and each not in errors)
    return tuple(each.label for each in lost if each.node and not scope.graph.is_static(each.node))


def _sized(session: Session, entry: Entry, ports: tuple[Port, ...]) -> tuple[Port, ...]:
    """Once the reference has run, its shapes are better than inferred ones."""
    found = session.measured_at(entry)
    if not found or (entry.holder and entry.holder.op_type not in ("If", "Loop", "Scan")):
        return ports
    values = found.converted.prober.values
    return tuple(
        replace(port, type=f"{values[port.tensor].dtype}{shape_text(values[port.tensor].shape)}")
        if port.tensor in values
        else port
        for port in ports
    )
