"""`report.html`: one file that needs no network."""

import base64
import hashlib
import re
from importlib.resources import files
from itertools import groupby

from markupsafe import Markup

from bisect_tool.graph.model import Graph
from bisect_tool.report import locations, phrases
from bisect_tool.report.environment import environment_rows
from bisect_tool.report.heat_maps import heat_maps
from bisect_tool.report.markdown import worst_rows
from bisect_tool.report.node_rows import as_script_text, count_text, node_data
from bisect_tool.report.pages import render_page
from bisect_tool.report.redact import Redactor
from bisect_tool.runs.stored import script_of
from bisect_tool.search.result import NOBODYS_FAULT, Result, Step
from bisect_tool.text import shape_text

MOST_FINDINGS = 20
MOST_STEPS = 600
SCRIPTS = ("elements.js", "touch.js", "chart.js", "drawing.js", "dialog.js", "table.js", "main.js")
PHASES = {
    "prepare": "Install the target, or export the model.",
    "export": "Compare torch with its own ONNX export.",
    "samples": "Run every sample.",
    "observed": "Compare your application's outputs with the converted model's.",
    "baseline": "Convert the model as it is, and compare its outputs.",
    "survey": "Read the target's inner tensors.",
    "replay": "Check each node against the reference, on the inputs that it got in the target.",
    "bisect": "Convert only a part of the graph, and halve the suspects.",
    "reduce": "Find the fewest nodes that still go wrong.",
    "prove": "Check that this accounts for the outputs.",
    "cause": "Look for an attribute or a setting that cures it.",
    "operators": "Run each operator alone, on inputs unlike the sample.",
}


def render_html(result: Result, graph: Graph | None) -> str:
    result = Redactor(result).messages(result)
    data = node_data(result, graph)
    script = _script(charted=bool(result.survey))
    return render_page(
        "report/page/page.html.jinja",
        result=result,
        findings=result.causes[:MOST_FINDINGS],
        phrases=phrases,
        locations=locations,
        number=lambda value: f"{value:,.0f}" if 1e3 <= abs(value) < 1e6 else f"{value:.3g}",
        nobodys_fault=NOBODYS_FAULT,
        has_script=lambda finding: script_of(result, finding) is not None,
        has_unblamed_peaks=_has_unblamed_peaks(result),
        shape_text=shape_text,
        worst_rows=worst_rows,
        heat=heat_maps(result),
        phases=[(name, list(steps)) for name, steps in groupby(result.steps[:MOST_STEPS], lambda step: step.phase)],
        purposes=PHASES,
        steps_left_out=max(len(result.steps) - MOST_STEPS, 0),
        share_probed=_share_probed,
        environment=environment_rows(result),
        data=data,
        has_model=graph is not None,
        count_text=count_text(graph, data["count"]) if graph else "",
        json=Markup(as_script_text(data)),
        style=Markup(_asset("vendor/uPlot.min.css") + _asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(f"page/{name}").read_text(encoding="utf-8")


def _script(charted: bool) -> str:
    libraries = [("uPlot", "uPlot.iife.min.js")] * charted + [("dagre", "dagre.min.js")]
    parts = [
        f"/*! {name}\n{_asset(f'vendor/{name}.LICENSE')}*/\n{_asset(f'vendor/{file}')}" for name, file in libraries
    ]
    # A browser's developer tools would ask for the source map.
    return re.sub(r"(?m)^//# sourceMappingURL=.*$", "", "\n".join([*parts, *map(_asset, SCRIPTS)]))


def _has_unblamed_peaks(result: Result) -> bool:
    findings = (*result.causes, *result.harmless)
    blamed = {node for finding in findings for site in (finding.nodes, *finding.sites) for node in site}
    return any((each.own or 0) > 10 * result.setup.tolerance and each.node not in blamed for each in result.survey)


def _share_probed(step: Step) -> float | None:
    """How much of the graph a step of the bisection converted."""
    found = re.search(r"the first (\d[\d,]{0,11}) of ([1-9][\d,]{0,11}) node", step.text)
    return min(int(found[1].replace(",", "")) / int(found[2].replace(",", "")), 1) if found else None
