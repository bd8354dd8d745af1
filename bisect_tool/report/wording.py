"""A culprit as a finding: what it is, what it means for the outputs, and what to do."""

import onnx

from bisect_tool.compare.choices import Effect
from bisect_tool.compare.patterns import error_pattern
from bisect_tool.graph.describe import attributes_of
from bisect_tool.graph.model import Node
from bisect_tool.report.evidence_text import causes_of, experiments_of
from bisect_tool.report.int8_text import at_size, int8_advice
from bisect_tool.report.mistake_text import application_advice, application_summary
from bisect_tool.search.checks.export import ExportFault
from bisect_tool.search.evidence.conclusion import conclude
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.evidence.mistakes import Mistake
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.result import Cause, Finding, Kind, Operator
from bisect_tool.targets.backends.base import CONVERTER_SAID
from bisect_tool.targets.contract import Capability
from bisect_tool.text import counted, listed, printable, quoted, shape_text

MOST_OPERATORS = 32
REPORT = "Report it upstream: paste report.md into an issue, and attach the reproducer."


def finding_of(culprit: Culprit, harmless: bool = False) -> Finding:
    title, outer = culprit.prober.target.title, [*culprit.outwards()][1:]
    outer_proofs = (each for around in outer for each in experiments_of(around.evidence, title))
    proofs = [each for each in outer_proofs if each.name in ("substitute", "cut out")]
    failure = culprit.probe.failure if culprit.probe else None
    said = [each for each in (culprit.probe.outcome.notes if culprit.probe else ()) if each.startswith(CONVERTER_SAID)]
    sites = sorted([culprit.nodes, *culprit.repeats]) if culprit.nodes else []
    return Finding(
        kind=culprit.kind,
        nodes=tuple(node.label for node in culprit.nodes),
        summary=_summary(culprit),
        sites=tuple(tuple(node.label for node in site) for site in sites),
        effect=culprit.effect,
        proved=all(each.proved for each in culprit.outwards()),
        share=culprit.conclusion.share,
        operators=tuple(operator_of(culprit.prober, node) for node in culprit.nodes[:MOST_OPERATORS]),
        differences=culprit.differences,
        experiments=tuple(dict.fromkeys([*experiments_of(culprit.evidence, title), *proofs])),
        causes=(*causes_of(culprit.evidence), *_pattern(culprit), *(Cause("converter", each) for each in said)),
        words=failure.words if failure else None,
        tie=culprit.tie,
        contributors=culprit.contributors,
        meaning="On these inputs its error reaches no output. On others it may." if harmless else _meaning(culprit),
        advice=_advice(culprit),
    )


def export_finding(fault: ExportFault) -> Finding:
    conclusion = conclude(fault.evidence, 0)
    return Finding(
        conclusion.kind,
        (),
        "The ONNX export already gives other outputs than torch does.",
        proved=conclusion.proved,
        differences=tuple(each for each in fault.outputs if each.differs),
        experiments=experiments_of(fault.evidence),
        meaning="The first step is at fault: torch's exporter, or onnxruntime. The target was not tried.",
        advice=("The export is in the run folder. Give it to bisect-model to check the second step alone.",),
    )


def _pattern(culprit: Culprit) -> list[Cause]:
    probe = culprit.probe
    if probe is None or not culprit.is_fault or culprit.kind is Kind.NONDETERMINISTIC:
        return []
    limit, wrong = probe.tolerance.at(culprit.threshold), probe.wrong(culprit.threshold)
    pattern = next(filter(None, (error_pattern(probe.expected[name], wrong[name], limit) for name in wrong)), None)
    return [Cause("pattern", pattern)] if pattern else []


def operator_of(prober: Prober, node: Node) -> Operator:
    def described(name: str) -> str:
        constant = "const " if name in prober.graph.static else ""
        if weight := prober.graph.initializers.get(name):
            return f"const {onnx.helper.tensor_dtype_to_np_dtype(weight.data_type)}{shape_text(weight.dims)}"
        return (
            f"{constant}{prober.values[name].dtype}{shape_text(prober.values[name].shape)}"
            if name in prober.values
            else "?"
        )

    inputs = tuple(described(name) if name else "none" for name in node.proto.input)
    return Operator(node.label, node.op_type, attributes_of(node.proto), inputs, tuple(map(described, node.writes)))


def _subject(nodes: tuple[Node, ...]) -> str:
    operators = [printable(node.op_type, 60) for node in nodes]
    if len(nodes) == 1:
        return f"{operators[0]} {quoted(nodes[0].label)}"
    return f"{listed(operators, most=10)} (ending at {quoted(max(nodes).label)})"


def _summary(culprit: Culprit) -> str:
    again = f" The same happens at {counted(len(culprit.repeats), 'more site')}." if culprit.repeats else ""
    if culprit.kind is Kind.APPLICATION:
        return application_summary([*_mistakes(culprit)])
    if culprit.has(Fact.STATE_ADDS_UP) and not culprit.nodes:
        return "No node is at fault. The rounding of each call adds up in the state."
    if not culprit.nodes and culprit.kind is Kind.NONDETERMINISTIC:
        return "The target's answers change from run to run."
    if not culprit.nodes:
        if culprit.kind is Kind.UNSUPPORTED and not culprit.prober.graph.inputs:
            return "The target refuses even one Relu in a model like this, which has no inputs."
        if culprit.kind is Kind.UNSUPPORTED:
            return "The target refuses any model of this opset and IR version."
        return "No experiment showed which node is at fault."
    subject, several = _subject(culprit.nodes), len(culprit.nodes) > 1
    failure = culprit.probe.failure if culprit.probe else None
    match culprit.kind:
        case Kind.STATEFUL:
            text = f"{subject} {'keep' if several else 'keeps'} state between calls, so only the first call is right."
        case Kind.EXPORT:
            text = f"{subject} holds the size that the model was traced at, in a dim that the model declares free."
        case Kind.OPERATOR | Kind.FUSION if culprit.has(Fact.KEEPS_FIRST_SIZE):
            text = f"{subject} {'go' if several else 'goes'} wrong at other sizes than the model was converted at."
        case Kind.PRECISION if stock := culprit.has(Fact.ONLY_WITH_STOCK_SETTINGS):
            narrow = "compute in bfloat16 on this CPU" if stock.name == "bf16" else "use float16"
            text = f"{subject} {'lose' if several else 'loses'} too much with the stock settings, which {narrow}."
        case Kind.PRECISION if culprit.has(Fact.WOULD_OVERFLOW_FLOAT16):
            text = f"{subject} overflows on a processor that computes in float16."
        case Kind.OPERATOR:
            shape = any(each.shape != each.target_shape for each in culprit.differences)
            text = f"{subject} gives {'the wrong shape' if shape else 'wrong values'} on right inputs."
        case Kind.FUSION if culprit.has(Fact.NOTHING_READ_BETWEEN):
            text = f"{subject} give wrong values on right inputs, and no tensor between them can be read."
        case Kind.PRECISION if culprit.has(Fact.ONLY_INT8_NOISE):
            return f"{subject} {'lose' if several else 'loses'} too much in int8{at_size(culprit)}."
        case Kind.FUSION if untried := culprit.has(Fact.NOT_TRIED_APART):
            text = f"{subject} are wrong together. {named(untried.nodes)} could not be tried alone."
        case Kind.FUSION:
            text = f"{subject} are each right alone, and wrong when converted together."
        case Kind.TIE:
            change = "the same ones, in another order" if culprit.effect is Effect.ORDER else "differently"
            text = f"{subject} meets equal or nearly equal values, and chooses {change}."
        case Kind.PRECISION:
            precision = culprit.prober.target.precision
            where = "the number type that the target uses" if precision == "fp32" else precision
            text = f"{subject} {'need' if several else 'needs'} more range or digits than {where} has."
        case Kind.DRIFT if not culprit.contributors:
            leader = _subject(culprit.nodes[:1])
            return f"No single node is at fault. Quantisation noise adds up{at_size(culprit)}, led by {leader}."
        case Kind.DRIFT:
            return f"No node is at fault. Small errors add up, most of all from {_contributors(culprit)}."
        case Kind.UNSUPPORTED | Kind.CRASH:
            assert failure
            who = "The converter" if failure.stage == "convert" else "The runtime"
            who = "The target" if culprit.has(Fact.CRASHES_AT_OTHER_STAGE) else who
            verb = {"refused": "refuses", "crashed": "crashes on", "hung": "hangs on"}[failure.how]
            text = f"{who} {verb} {subject}{' together' if several else ''}."
        case Kind.REFERENCE:
            text = f"The target is right about {subject}, and onnxruntime, the reference, is wrong."
        case Kind.NONDETERMINISTIC if culprit.has(Fact.DRAWS_RANDOM_NUMBERS):
            text = f"{subject} draws random numbers, so no two runs agree."
        case Kind.NONDETERMINISTIC if culprit.probe is None:
            return f"The target's answers change from run to run, so no node is proved. Last suspect: {subject}."
        case Kind.NONDETERMINISTIC:
            text = f"The target gives different answers from run to run at {subject}."
        case _:
            return f"No experiment settled the cause. Still suspect: {subject}."
    return text + again


def _mistakes(culprit: Culprit) -> dict[Mistake, str]:
    """Each with what is right instead."""
    made = (each for each in culprit.evidence if each.fact is Fact.MISTAKE)
    return {mistake: each.detail for each in made for mistake, _ in each.mistakes}


def _contributors(culprit: Culprit) -> str:
    return " and ".join(printable(each.op_type, 60) for each in culprit.contributors[:2])


def _meaning(culprit: Culprit) -> str:
    match culprit.kind:
        case Kind.TIE if culprit.tie and culprit.tie.outputs_reordered:
            return "This is no bug. The outputs hold the same values, in another order."
        case Kind.TIE if culprit.effect is Effect.ORDER:
            return "This is no bug. The same set is chosen, but later nodes depend on its order, so values change."
        case Kind.TIE:
            return "This is no bug, but the choice does change: what is this close to the line can fall on either side."
        case Kind.DRIFT:
            return "This is no bug. The model is sensitive enough for rounding to move its outputs past the tolerance."
        case Kind.EXPORT:
            return "The ONNX file is already wrong, so no converter can make it right at other sizes."
        case Kind.REFERENCE:
            return "The converted model follows ONNX's own evaluator. It is onnxruntime's outputs that are off."
        case Kind.NONDETERMINISTIC if culprit.has(Fact.DRAWS_RANDOM_NUMBERS):
            return "This is no bug. Outputs that depend on these numbers cannot be compared."
        case Kind.UNSUPPORTED | Kind.CRASH:
            return "The model cannot be used on this target as it is."
        case Kind.APPLICATION:
            return "The converted model does not cause this difference. The application or its device does."
        case Kind.PRECISION if culprit.has(Fact.ONLY_INT8_NOISE):
            verb = "is" if culprit.has(Fact.RESTORED_IN_FLOAT) else "would be"
            return f"Quantisation noise is expected. With these nodes in float, this input {verb} within the tolerance."
        case Kind.PRECISION if culprit.has(Fact.WOULD_OVERFLOW_FLOAT16):
            return "The outputs are then wrong, unless the runtime fuses this node away or keeps it in float32."
        case Kind.UNEXPLAINED:
            return "The difference is real. Its cause is not known."
    if not culprit.proved:
        return "It is enough to make the outputs wrong, but there may be other causes too."
    return "The converted model's outputs are wrong because of it."


def _advice(culprit: Culprit) -> tuple[str, ...]:
    causes = causes_of(culprit.evidence)
    cures = [f"Use the setting that cures it: --option {each.option}." for each in causes if each.option]
    cures += ["Export the model with fixed shapes." for each in causes if each.kind == "shapes"]
    cures += [
        "`bisect-model convert` does the same with tensors of four axes." for each in causes if each.kind == "axes"
    ]
    if any(each.kind == "conversion" for each in causes):
        return ("Convert the model again. Check that the file is from this model, and which flags made it.",)
    cures += ["Export the model with that input as a constant." for each in causes if each.kind == "constant"]
    cures += ["Quantise its weights to 7 bits (reduce_range)." for each in causes if each.kind == "weights"]
    if stock := culprit.has(Fact.ONLY_WITH_STOCK_SETTINGS):
        return (f"Give {stock.detail}. --precision fp32 checks that file alone.",)
    match culprit.kind:
        case Kind.STATEFUL:
            return (culprit.prober.target.reset, "Or make the state an input and an output, and pass it yourself.")
        case Kind.EXPORT:
            return ("Export again with that size computed from the input's shape, or declare the dim as fixed.",)
        case Kind.APPLICATION:
            return application_advice(_mistakes(culprit))
        case Kind.DRIFT | Kind.PRECISION if culprit.has(Fact.ONLY_INT8_NOISE):
            return tuple(int8_advice(culprit))
        case Kind.OPERATOR | Kind.FUSION | Kind.UNEXPLAINED if not culprit.prober.can(Capability.CONVERTS):
            return ("For a reproducer and a cure, run the ONNX model with --target alone, and your flags as --option.",)
        case Kind.TIE if culprit.tie and culprit.tie.outputs_reordered:
            return ("Compare results regardless of order. In CI, --allow tie makes this exit 0.",)
        case Kind.TIE:
            return ("Check with a real input whether such close values occur, and whether their choice matters.",)
        case Kind.DRIFT:
            wider = [] if culprit.prober.target.precision == "fp32" else ["Keep the largest contributors in float32."]
            return (*cures, *wider, "Judge it by accuracy on real data. If that holds, raise --tolerance.")
        case Kind.PRECISION:
            is_simulated = culprit.has(Fact.WOULD_OVERFLOW_FLOAT16) and culprit.prober.target.float32_arithmetic
            real = ["Add --device arm, to run it in float16 on an emulated phone CPU."] if is_simulated else []
            return (*cures, *real, "Keep these nodes in a wider type, or rescale their inputs to fit.")
        case Kind.REFERENCE:
            return ("Report it to onnxruntime, and check which result the model was trained with.",)
        case Kind.NONDETERMINISTIC if culprit.has(Fact.DRAWS_RANDOM_NUMBERS):
            return ("Export in evaluation mode, or make the random numbers an input of the model.",)
        case Kind.UNEXPLAINED:
            return ("Run again with a real --input, or with --strategy bisect. report.html lists all that was tried.",)
        case Kind.UNSUPPORTED if not (culprit.nodes or culprit.prober.graph.inputs):
            return ("Give the model an input, or store its outputs instead.",)
        case Kind.UNSUPPORTED if not culprit.nodes:
            return ("Export the model with a lower opset, or use a newer release of the target.",)
    if left_out := culprit.has(Fact.NEEDS_DEFAULT_LEFT_OUT):
        avoid = f"Write {left_out.name} on the node. It is the default, so the model's results stay the same."
    else:
        avoid = (
            "Export the model without that attribute value, or let `bisect-model fix` rewrite the node."
            if any(c.kind == "attribute" for c in causes)
            else ""
        )
    return (*(cures or [avoid or "Let `bisect-model fix` rewrite it, or change this step in your code."]), REPORT)
