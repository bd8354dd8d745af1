"""All that is known of one node, from the run folder and from what has been computed since."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bisect_tool.compare.difference import Difference
from bisect_tool.graph.describe import attributes_of
from bisect_tool.runs.drilldown.duels import Duel, duels_of
from bisect_tool.runs.drilldown.kept import Pair
from bisect_tool.runs.drilldown.outline import OUTPUT, Entry
from bisect_tool.runs.drilldown.ports import Port
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.runs.drilldown.standing import SHOWN_ALONE, UNKNOWN, Blame, Errors
from bisect_tool.runs.drilldown.tensors import TensorFacts, tensor_facts
from bisect_tool.search.result import Finding, Kind, Operator
from bisect_tool.text import counted, printable, shape_text

WHOLE_MODEL = "in the whole model"


@dataclass(frozen=True)
class Body:
    name: str
    nodes: int


@dataclass(frozen=True)
class NodeFacts:
    node: str
    op_type: str
    inside: str | None
    """The node whose body this one is in."""
    body: str | None
    errors: Errors
    own_includes: tuple[str, ...]
    """Producers whose outputs the target lost, so that their errors count as this node's own."""
    attributes: dict[str, str]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    bodies: tuple[Body, ...]
    finding: Finding | None
    site: tuple[str, ...]
    duels: tuple[Duel, ...]
    tensors: tuple[TensorFacts, ...]
    lacks_values: bool
    unavailable: tuple[str, ...]


def facts_of(session: Session, entry: Entry) -> NodeFacts:
    blame, errors, outline = session.blames.get(entry), session.errors, session.outline
    operator = next((each for each in blame.finding.operators if each.node == entry.label), None) if blame else None
    tensors = sorted(_outputs(session, entry, blame), key=lambda each: not each.difference.differs)
    lacks_values = not entry.is_constant and not any(each.reference for each in tensors)
    unavailable = [_why_no_values(session, entry)] if lacks_values else []
    if entry.node:
        attributes = attributes_of(entry.node.proto)
        inputs, outputs = (
            _sized(session, entry, each(entry)) for each in (session.ports.inputs, session.ports.outputs)
        )
    else:
        attributes = operator.attributes if operator else {}
        inputs, outputs = _reported_ports(operator)
    duels: tuple[Duel, ...] = ()
    if blame and blame.finding.tie and blame.site == blame.finding.nodes:
        kept = {port.tensor: session.kept.in_error_folder(port.tensor, "culprit") for port in inputs}
        duels = duels_of(blame.finding.tie, operator, next(iter(kept.values()), None))
        tensors += [_facts(session, name, "input", "kept by the run", pair) for name, pair in kept.items() if pair]
    if probed := session.probes.get(entry):
        probe, source = probed.probe, "probed alone, on the reference's inputs"
        pairs = {name: Pair(probe.expected[name], probe.actual[name]) for name in probe.errors}
        tensors += [_facts(session, name, "output", source, pair) for name, pair in pairs.items()]
    return NodeFacts(
        node=entry.label,
        op_type=entry.op_type,
        inside=entry.holder.label if entry.holder else None,
        body=entry.scope.name if entry.scope and entry.holder else None,
        errors=errors.get(entry, UNKNOWN),
        own_includes=_lost_producers(session, entry, blame),
        attributes=attributes,
        inputs=inputs,
        outputs=outputs,
        bodies=tuple(Body(body.name, len(body.entries)) for body in outline.bodies.get(entry, ())),
        finding=blame.finding if blame else None,
        site=blame.site if blame else (),
        duels=duels,
        tensors=tuple(tensors),
        lacks_values=lacks_values,
        unavailable=tuple(unavailable),
    )


def _facts(session: Session, name: str, role: str, source: str, pair: Pair, is_output: bool = False) -> TensorFacts:
    tolerance = session.tolerance
    return tensor_facts(name, role, source, pair, tolerance if is_output else tolerance.inside())


def _outputs(session: Session, entry: Entry, blame: Blame | None) -> Iterator[TensorFacts]:
    """The run's own values come first, since they are what the finding rests on."""
    kept = list(_kept_outputs(session, entry, blame))
    yield from kept
    if look := session.look_for(entry):
        settled = {each.difference.tensor for each in kept if each.reference and WHOLE_MODEL in each.source}
        source = f"measured {look.stage.where}"
        if version := session.bench.other_version:
            source += f", with version {version} and not the run's"
        prober = look.stage.prober
        for name in look.outputs_of(entry):
            if name not in settled:
                pair, is_output = (
                    Pair(prober.values[name], look.values[name]),
                    prober.untouched and name in prober.graph.outputs,
                )
                yield replace(_facts(session, name, "output", source, pair, is_output), disturbed=not look.faithful)


def _kept_outputs(session: Session, entry: Entry, blame: Blame | None) -> Iterator[TensorFacts]:
    result, kept, scope = session.result, session.kept, entry.scope
    names = list(entry.node.writes if entry.node else ())
    if entry.op_type == OUTPUT:
        names = [entry.label.removesuffix(f" {OUTPUT}")]
    # Only a finding's own graph is searched for its tensors, since two bodies may use the same names.
    findings = {id(b.finding): b.finding for e, b in session.blames.items() if e.scope is scope and not b.harmless}
    if blame and blame.finding.nodes[-1:] == (entry.label,):
        made = scope.graph.producer if scope else {}
        names += [each.tensor for each in blame.finding.differences if each.tensor not in made]
        findings[id(blame.finding)] = blame.finding
    outputs = {each.tensor: each for each in result.outputs} if not entry.holder else {}
    for name in dict.fromkeys(names):
        owner = next((f for f in findings.values() if any(each.tensor == name for each in f.differences)), None)
        how = _how(owner) if owner else WHOLE_MODEL
        if name in outputs and (pair := kept.in_error_folder(name, "output")):
            yield _facts(session, name, "output", f"kept by the run, {WHOLE_MODEL}", pair, is_output=True)
        elif findings and (pair := kept.in_error_folder(name, "culprit")):
            yield _facts(session, name, "output", f"kept by the run, {how}", pair)
        elif owner and (pair := kept.in_reproducer(owner, name)):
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
    blame = session.blames.get(entry)
    if blame and blame.finding.kind in (Kind.UNSUPPORTED, Kind.CRASH):
        return "The target fails here, so it has no values."
    if session.look_for(entry):
        if entry.scope and entry.node and entry.scope.graph.is_static(entry.node):
            return "Its output follows from weights and shapes alone, so converters fold it away."
        return "Its output was not read: the target fuses it away, or exposing it would undo a fusion."
    problem = session.bench.obstacle(entry) or (session.setbacks.get(entry.scope) if entry.scope else None)
    return f"The run folder does not hold its values. {printable(problem or '', 400)}".strip()


def _lost_producers(session: Session, entry: Entry, blame: Blame | None) -> tuple[str, ...]:
    errors, scope = session.errors, entry.scope
    taken_alone = entry in session.looks or (blame and blame.finding.kind in SHOWN_ALONE)
    if not scope or taken_alone or errors.get(entry, UNKNOWN).own is None:
        return ()
    lost = (each for each in session.outline.producers(entry) if each.scope is scope and each not in errors)
    return tuple(each.label for each in lost if each.node and not scope.graph.is_static(each.node))


def _sized(session: Session, entry: Entry, ports: tuple[Port, ...]) -> tuple[Port, ...]:
    """Once the reference has run, its shapes are better than inferred ones."""
    look = session.look_for(entry)
    if not look or (entry.holder and entry.holder.op_type not in ("If", "Loop", "Scan")):
        return ports
    values = look.stage.prober.values
    return tuple(
        replace(port, type=f"{values[port.tensor].dtype}{shape_text(values[port.tensor].shape)}")
        if port.tensor in values
        else port
        for port in ports
    )


def _reported_ports(operator: Operator | None) -> Iterator[tuple[Port, ...]]:
    for types in (operator.inputs, operator.outputs) if operator else ((), ()):
        yield tuple(
            Port("", each.removeprefix("const "), "constant" if each.startswith("const ") else "computed")
            for each in types
        )
