"""Each fact of the search's evidence, as a sentence."""

from collections.abc import Iterable
from dataclasses import replace

from bisect_tool.report.mistake_text import mistakes_text
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.probes.culprit import named
from bisect_tool.search.result import Cause, Experiment, Support
from bisect_tool.text import counted, percent

YES, OPEN, NOT_RUN = Support.SUPPORTS, Support.INCONCLUSIVE, Support.NOT_RUN
FALLS = "the outputs' error on this input {} from {{percent_before}} to {{percent}}"
MEASURED = f"Quantised again with {{nodes}} in float, {FALLS.format('falls')}."
PREDICTED = f"With {{nodes}} in float, {FALLS.format('would fall')}. It cannot be quantised again to check that."

# By the experiment's name in report.json. `{count:noun}` is a count with its noun.
EXPERIMENTS: dict[str, dict[Fact, tuple[Support, str]]] = {
    "bisect": {
        Fact.BISECTED: (YES, "A binary search of the graph ends at {nodes}, after {count:probe}."),
        Fact.NO_PART_FAILS: (OPEN, "The failure first shows at these nodes, but no part of the model fails alone."),
        Fact.NO_GROUP_AT_FAULT: (OPEN, "The error first shows at these nodes, but no small group there is at fault."),
    },
    "alone": {
        Fact.WRONG_ALONE: (YES, "Converted alone and given right inputs, it is still wrong: {difference}."),
        Fact.WRONG_AT_EDGE: (YES, "Converted alone and given {detail}, it is wrong: {difference}."),
        Fact.FAILS_AT_EDGE: (YES, "Converted alone and given {detail}, it fails: {failure}."),
        Fact.FAILS_ALONE: (YES, "Converted alone, it fails as the whole model does: {failure}."),
        Fact.CRASHES_AT_OTHER_STAGE: (
            YES,
            "Alone and in the whole model, it crashes in different steps, as a fault that corrupts memory does.",
        ),
        Fact.SAME_CHOICE_ALONE: (YES, "Converted alone and given the same inputs, it chooses as the reference does."),
        Fact.BREAKS_TIES_OTHERWISE: (YES, "Converted alone, it breaks ties between equal values in another way."),
        Fact.NOT_TRIED_ALONE: (NOT_RUN, "It cannot be tried alone: {failure}."),
        Fact.DRAWS_RANDOM_NUMBERS: (YES, "It draws other numbers on every run, in the reference too."),
        Fact.OTHER_DISTRIBUTION: (YES, "Converted alone, it draws from another distribution: {detail}, not {name}."),
        Fact.CANNOT_SLICE: (NOT_RUN, "No node was tried alone, since {target} cannot be taken apart."),
    },
    "together": {
        Fact.WRONG_BEFORE_NEG: (YES, "Of {nodes}, the others are right alone. It is wrong whatever follows it."),
        Fact.FAILS_LATER_NODES: (YES, "Together with the nodes after it, {nodes}, {failure}."),
        Fact.CRASHES_ITS_NEIGHBOURS: (YES, "With {nodes} around it, {failure}. Alone, only this node goes wrong."),
    },
    "apart": {
        Fact.RIGHT_APART: (YES, "Converted one node at a time, {count} of the {total:node} give the right result."),
        Fact.NOT_TRIED_APART: (NOT_RUN, "{nodes} cannot be converted alone, so right values were used."),
        Fact.WRONG_APART_TOO: (YES, "Converted one node at a time, their small errors add up to as much."),
        Fact.FAILS_ONLY_TOGETHER: (YES, "With any one of these nodes left out, it no longer fails that way."),
    },
    "replay": {
        Fact.WRONG_ON_OWN_INPUTS: (YES, "Inside the whole model too, it is wrong for the inputs that it gets."),
        Fact.NOTHING_READ_BETWEEN: (NOT_RUN, "No tensor between {nodes} could be read to tell them apart."),
        Fact.NOTHING_READ_EXPLAINS: (OPEN, "No tensor that could be read accounts for the difference."),
        Fact.ERROR_STANDS_OUT: (YES, "Its error is far above the rounding of the model's other nodes."),
        Fact.ONLY_SMALL_ERRORS: (YES, "No node by itself is off by more than {percent}."),
        Fact.ONLY_INT8_NOISE: (YES, "No node was shown to err by more than rounding and clipping to 8 bits does."),
        Fact.BEYOND_INT8_ROUNDING: (YES, "Its error is several times what rounding to 8 bits can make."),
        Fact.FAIR_ON_OWN_INPUTS: (YES, "On the target's own inputs, its choice is a right one."),
    },
    "margin": {
        Fact.FAIR_WITHIN_TOLERANCE: (YES, "Its inputs could not be read, but rounding in them explains its choice."),
        Fact.MORE_THAN_A_TIE: (OPEN, "Apart from the choices, its inputs or the outputs are off too: {detail}."),
    },
    "nudge": {
        Fact.ERROR_STAYS_WHEN_NUDGED: (YES, "With slightly other inputs the error stays, so it is not rounding."),
        Fact.REFERENCE_MOVES_AS_FAR: (YES, "A change in its inputs' last digits moves the reference just as far."),
    },
    "fp32": {
        Fact.RIGHT_IN_WIDER_TYPE: (YES, "Converted in {name}, it is right."),
        Fact.WRONG_IN_WIDER_TYPE: (YES, "It is wrong in {name} too."),
        Fact.OVERFLOWS_FLOAT16: (YES, "It is wrong only where the right value is too large for float16."),
        Fact.WOULD_OVERFLOW_FLOAT16: (
            YES,
            "It meets values of {value:,.3g}, and float16 ends at 65,504. With that overflow put into the reference, "
            "the outputs go wrong. This is simulated: the run here did not compute in float16.",
        ),
        Fact.WRAPS_TO_32_BITS: (YES, "Its result is the right one, forced into 32 bits."),
        Fact.RUNS_IN_FLOAT: (YES, "In float, it runs."),
        Fact.FAILS_IN_FLOAT_TOO: (YES, "It fails in float too, so quantising is not the cause."),
    },
    "keep float": {
        Fact.RESTORED_IN_FLOAT: (YES, MEASURED),
        Fact.BETTER_IN_FLOAT: (YES, MEASURED),
        Fact.WOULD_BE_RESTORED_IN_FLOAT: (NOT_RUN, PREDICTED),
        Fact.WOULD_BE_BETTER_IN_FLOAT: (NOT_RUN, PREDICTED),
        Fact.NO_BETTER_IN_FLOAT: (YES, "Keeping even the {count} worst nodes in float helps too little."),
    },
    "repeat": {
        Fact.RIGHT_WHEN_REPEATED: (YES, "Run again on the same inputs, the same converted model was right."),
        Fact.OUTPUTS_CHANGE_WHEN_REPEATED: (YES, "Run again on the same inputs, it gave other outputs."),
        Fact.CANNOT_RUN_AGAIN: (NOT_RUN, "Nothing was run again or on other inputs, since {target} can only be read."),
    },
    "call": {
        Fact.RIGHT_ON_FIRST_CALL: (YES, "It is right on the first call of the loaded model, and wrong on the second."),
        Fact.PARTS_AT_STEP: (
            YES,
            "Fed their own state, target and reference first differ at step {count}, which is wrong by itself.",
        ),
        Fact.STATE_ADDS_UP: (OPEN, "One call is off by only {percent}. The state adds that up until step {count}."),
    },
    "size": {
        Fact.CONVERTED_AT_OTHER_SIZE: (YES, "This is the file that was converted at {name}, run at {detail}."),
        Fact.HOLDS_TRACED_SIZE: (
            YES,
            "onnxruntime runs the model at {name} and no size near it. At {detail} it stops here.",
        ),
    },
    "input": {
        Fact.ON_MADE_UP_INPUT: (YES, "It shows on an input that was made from the sample, with {name}."),
    },
    "trivial": {
        Fact.OPSET_REFUSED: (YES, "One Relu fails at IR version {count} and opset {total}, and runs at 7 and 13."),
        Fact.NO_INPUTS_REFUSED: (YES, "One Relu runs on an input, and fails on a constant."),
    },
    "third opinion": {
        Fact.WITNESS_FOR_REFERENCE: (YES, "Asked for a second opinion, {name} agrees with the reference."),
        Fact.WITNESS_FOR_TARGET: (YES, "{name} agrees with the target, against onnxruntime."),
        Fact.WITNESS_FOR_NEITHER: (OPEN, "{name} gives a third result, so the operator may be ill-defined."),
        Fact.RUNTIMES_DISAGREE: (OPEN, "Other runtimes disagree with each other here, so the reference stands."),
        Fact.WITNESS_NOT_ASKED: (NOT_RUN, "{name} gave no opinion: {detail}."),
    },
    "inside": {
        Fact.INSIDE_BODY: (YES, "It lies within {nodes}, and shows in {name}."),
        Fact.BODY_RIGHT_ALONE: (YES, "Its body is right when converted by itself ({count:run} tried)."),
        Fact.BODY_WRONG_WITHOUT_CULPRIT: (OPEN, "Alone, {name} goes wrong too, with no other node to blame."),
        Fact.BODY_NOT_TRIED: (NOT_RUN, "The search did not go into {name}: {detail}."),
        Fact.SHOWS_IN_TRIMMED_BRANCH: (YES, "An If around only {nodes} of its branch shows it too."),
    },
    "substitute": {
        Fact.BASELINE_RETURNS: (YES, "This error{ties} accounts for all of the difference in the outputs."),
        Fact.EXPLAINS_SHARE: (OPEN, "This error accounts for {value:.0%} of the difference in the outputs."),
        Fact.CHANGES_OUTPUTS: (YES, "Its wrong result is enough to make the model's outputs wrong."),
        Fact.REACHES_NO_OUTPUT: (YES, "Its wrong result does not change the model's outputs."),
        Fact.NONE_MATTERS_ALONE: (OPEN, "These nodes are wrong, but none of them changes the outputs by itself."),
    },
    "cut out": {
        Fact.RECOVERS_WHEN_CUT_OUT: (YES, "With right values in its place, the target's outputs are right."),
        Fact.FAILURE_GONE_WHEN_CUT_OUT: (YES, "With it cut out, that failure is gone. The rest of the model {rest}."),
        Fact.REST_IS_EXPLAINED: (YES, "Another finding, of kind {name}, explains the rest of the difference."),
        Fact.REST_IS_SAME_FAULT: (YES, "The rest of the difference comes back from {count:fainter site} of the same."),
        Fact.STILL_DIFFERS_WHEN_CUT_OUT: (OPEN, "Some of the difference is left, so it is not the only cause."),
        Fact.NOT_CUT_OUT: (NOT_RUN, "The model cannot be tried without it: {failure}."),
    },
    "survey": {
        Fact.LOOKING_CHANGED_OUTPUTS: (OPEN, "Reading inner tensors changed the outputs, so these errors may be off."),
        Fact.SURVEY_SKIPPED: (NOT_RUN, "--strategy bisect reads no inner tensors, so it cannot see errors add up."),
        Fact.SURVEY_IMPOSSIBLE: (NOT_RUN, "The inner tensors of {target} could not be read as they really are."),
    },
    "fresh": {
        Fact.FRESH_IS_RIGHT: (YES, "A fresh conversion of the same model is right."),
        Fact.FLOAT_IS_RIGHT: (YES, "A fresh conversion in float is right."),
        Fact.FRESH_HAS_OTHER_FINDING: (OPEN, "A fresh conversion has a finding of its own: {name}, at {nodes}."),
        Fact.SEEN_IN_BOTH: (YES, "The tensors in {name} show the same at the same node."),
        Fact.SHOWN_IN_FLOAT: (YES, "This was shown on a fresh conversion in float, so quantising is not its cause."),
        Fact.ONLY_FRESH_SAME_OUTPUTS: (OPEN, "This was shown only on a fresh conversion, with the outputs of {name}."),
        Fact.ONLY_FRESH_OTHER_OUTPUTS: (OPEN, "This was shown only on a fresh conversion, which differs from {name}."),
    },
    "causes": {
        Fact.SWITCH_CHANGES_NO_OUTPUT: (OPEN, "--option {name} cures these nodes alone, but no output of the model."),
        Fact.SWITCH_LEAVES_MODEL_WRONG: (
            OPEN,
            "--option {name} cures these nodes alone, but the model is still wrong.",
        ),
        Fact.HANGS_ARE_TOO_SLOW: (NOT_RUN, "No attribute or setting was tried, since each hang costs a whole timeout."),
        Fact.CANNOT_CONVERT: (NOT_RUN, "No other attribute or setting was tried, since {target} cannot be remade."),
    },
    "observed": {
        Fact.APPLICATION_DIFFERS: (YES, "Its outputs are not what the converted model gives here: {difference}."),
    },
    "mistakes": {
        Fact.MISTAKES_REPRODUCE_IT: (YES, "Used in that way, the converted model gives your application's outputs."),
        Fact.MISTAKES_EXPLAIN_SHARE: (OPEN, "Used in that way, the model makes up {value:.0%} of the difference."),
        Fact.RIVAL_MISTAKE: (OPEN, "This fits as well: {mistakes}"),
        Fact.NO_MISTAKE_FITS: (OPEN, "None of {count} combinations of the usual mistakes gives those outputs."),
    },
    "export": {Fact.EXPORT_DIFFERS: (YES, "The export, in the reference, against torch: {difference}.")},
    "tie": {Fact.EXPORT_MAY_TIE: (NOT_RUN, "The model selects or compares, so a tie could do this too.")},
    "search": {Fact.SEARCH_STOPPED: (NOT_RUN, "The search did not finish. {detail}")},
}
# With each cause's `kind` in report.json.
CAUSES = {
    Fact.NEEDS_ATTRIBUTE: ("attribute", "It goes wrong only with {name}."),
    Fact.IGNORES_ATTRIBUTE: ("attribute", "The target ignores {name}: it gives what the node gives without it."),
    Fact.NEEDS_DEFAULT_LEFT_OUT: ("attribute", "It goes wrong only while the default {name} is left out."),
    Fact.RIGHT_WITH_CONSTANT: ("constant", "It is right once {name} is a constant."),
    Fact.RIGHT_WITH_7_BIT_WEIGHTS: (
        "weights",
        "It is right once its int8 weights are halved: sums overflow, as on x86 without VNNI.",
    ),
    Fact.RIGHT_WITH_FIXED_SHAPES: ("shapes", "It only goes wrong with dynamic dims. With fixed shapes it is right."),
    Fact.TOO_MANY_AXES: ("axes", "It has a tensor of {count} axes. The target fails even on a plain Neg of so many."),
    Fact.KEEPS_FIRST_SIZE: (
        "shapes",
        "It keeps the size that it was converted at. Converted for this size alone, it is right.",
    ),
    Fact.ONLY_WITH_STOCK_SETTINGS: ("stock", "It is right in exact float32. For that, give {detail}."),
    Fact.RIGHT_WITH_SWITCH: ("switch", "It is right with --option {name}, which {detail}."),
    Fact.GARBAGE_CHANGES_WHEN_REPEATED: (
        "pattern",
        "The wrong values change from run to run, as uninitialised memory does.",
    ),
    Fact.ERROR_PASSES_TOLERANCE: (
        "growth",
        "The error first exceeds the tolerance at {nodes}, node {count} of {total}.",
    ),
    Fact.ERROR_MAGNIFIED: ("growth", "{nodes} magnifies the error that it is given {value:,.0f} times."),
    Fact.FRESH_IS_RIGHT: ("conversion", "Your file is wrong, and our fresh conversion is right."),
    Fact.FRESH_LACKS_THIS_FAULT: ("conversion", "Your file has this fault, and our fresh conversion has not."),
    Fact.MISTAKE: ("mistake", "{mistakes}"),
}
NOTES = {
    Fact.NODES_READ: "The outputs of {count} of {total:node} could be read in {name}.",
    Fact.TENSORS_ARE_QUANTISED: "Its tensors are quantised. --precision int8 judges it with a tolerance for that.",
    Fact.MORE_LIES_BEHIND: "With this finding set aside, the rest of the model {rest}. --all looks into that.",
    Fact.REST_DOES_NOT_RUN: "The search for further faults stopped: the rest of the model does not run alone.",
    Fact.APPLICATION_AGREES: "Your application's outputs are the converted model's{order}.",
    Fact.DRAWS_FIXED: "The random numbers of {nodes} were replaced by the same draws on both sides.",
    Fact.OTHER_SHAPE_OF_DISTRIBUTION: (
        "The target's draws at {nodes} have the right mean and spread, but another distribution: "
        "{value:.0%} of them are out of place."
    ),
    Fact.PARTLY_ON_CPU: "{name} left {count} of {total:node} to the CPU.",
    Fact.FILE_IS_STOCK: "{name} has the stock tool's float16 weights, and was judged with the tolerance for those.",
    Fact.ONE_SIZE_A_CONVERSION: "One file at several sizes, since this target converts for each size.",
    Fact.FILE_REFUSES_SIZE: "Other sizes: the file refuses {detail}.",
    Fact.REFERENCE_REFUSES_INPUT: "With {name}: onnxruntime refuses that input here.",
    Fact.MADE_UP_INPUT_SET_ASIDE: "With {name}: the outputs differ ({detail}), and no node was shown to be wrong.",
    Fact.MAY_CARRY_STATE: "Its state, carried from call to call. Add {detail} to check that.",
    Fact.NOT_ALL_SEARCHED: "The cause in each sample that diverges: the search stopped after {count}.",
    Fact.TOO_SLOW_TO_EMULATE: (
        "The emulated CPU on {count} of {total:made-up input}, which ran on this machine's own: the model is large."
    ),
    Fact.NO_FLOAT16_HERE: "Float16 arithmetic, which {name} on {detail}. Only its overflow was simulated.",
    Fact.EXPORT_AGREES: "The export to ONNX gives torch's outputs{order}.",
}
_BY_FACT = {fact: (name, *entry) for name, entries in EXPERIMENTS.items() for fact, entry in entries.items()}


class _Count(int):
    """Formats as `1,200`, or with a noun as `1,200 nodes`."""

    def __format__(self, noun: str) -> str:
        return counted(int(self), noun) if noun else f"{int(self):,}"


def experiments_of(evidence: Iterable[Evidence], target: str = "") -> tuple[Experiment, ...]:
    """`target` is its title."""
    known = [each for each in evidence if each.fact in _BY_FACT]
    if any(each.fact is Fact.CRASHES_AT_OTHER_STAGE for each in known):  # Neither step alone is to blame.
        known = [replace(each, failure=each.failure and replace(each.failure, stage="either")) for each in known]
    entries = ((each, *_BY_FACT[each.fact]) for each in known)
    return tuple(dict.fromkeys(Experiment(name, how, _filled(text, e, target)) for e, name, how, text in entries))


def causes_of(evidence: Iterable[Evidence]) -> tuple[Cause, ...]:
    entries = ((each, *CAUSES[each.fact]) for each in evidence if each.fact in CAUSES)
    return tuple(
        Cause(kind, _filled(text, each), each.name if kind == "switch" else None) for each, kind, text in entries
    )


def note_text(note: str | Evidence) -> str:
    return note if isinstance(note, str) else _filled(NOTES[note.fact], note)


def _filled(template: str, evidence: Evidence, target: str = "") -> str:
    phrases = {
        "nodes": named(evidence.nodes) if evidence.nodes else "no node",
        "count": _Count(evidence.count),
        "total": _Count(evidence.total),
        "target": target,
        "percent": percent(evidence.value),
        "percent_before": percent(evidence.before),
        "mistakes": mistakes_text(evidence.mistakes),
        "ties": ", with the target's choices at ties," if evidence.count else "",
        "rest": "fails in another way" if evidence.failure else "runs, and its outputs differ",
        "order": ", in another order" if evidence.reordered else "",
    }
    return template.format_map(vars(evidence) | phrases)
