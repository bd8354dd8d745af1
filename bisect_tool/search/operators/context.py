"""A node among the nodes around it. Converters guess layouts from those, so a node can go wrong by being cut out."""

from collections.abc import Sequence

from bisect_tool.compare.choices import STEPPING
from bisect_tool.compare.difference import differs
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.model import Node
from bisect_tool.search.operators.roles import Role, role_of
from bisect_tool.search.operators.sites import Site
from bisect_tool.search.probes.prober import Prober
from bisect_tool.thresholds import STEPS_BACK


def neighbours_of(site: Site) -> list[Node]:
    """Some nodes before it and one after it. None of them steps, since rounding before a step makes ties."""
    body, graph = site.body, site.body.graph

    def is_plain(node: Node) -> bool:
        is_special = node.op_type in {*STEPPING, "Cast"} or graph.has_body(node) or graph.is_random(node)
        computed = [name for name in node.reads if name not in graph.static]
        only_data = all(role_of(node, name) is Role.DATA for name in computed)
        return not (is_special or graph.is_static(node)) and only_data and Site(body, node).has_values

    if site.node.op_type in STEPPING or graph.has_body(site.node):
        return []
    before, last = [], [site.node]
    for _ in range(STEPS_BACK):
        data = [name for node in last for name in node.reads if role_of(node, name) is Role.DATA]
        last = [graph.producer[name] for name in data if name in graph.producer and is_plain(graph.producer[name])]
        before += last
    return list(dict.fromkeys([*before, *[node for node in graph.consumers_of(site.node) if is_plain(node)][:1]]))


def is_wrong_in_model(prober: Prober, sites: Sequence[Site], limit: float) -> bool | None:
    """Whether the whole model, whose outputs are right, is wrong at one of these nodes. None if it cannot show."""
    names = [name for site in sites if not site.body.path for name in site.outputs if name in prober.values]
    if not names:
        return None
    if set(names) <= set(prober.graph.outputs):
        return False
    prober.journal.doing("Looking at an operator inside the whole model")
    outcome, tolerance = prober.watch(prober.baseline(), names), Tolerance(limit, coarse=True)
    readings = {name: [each[name] for each in (outcome.values, outcome.alternatives) if name in each] for name in names}
    return any(
        all(differs(prober.values[name], value, tolerance) for value in values)
        for name, values in readings.items()
        if values
    )
