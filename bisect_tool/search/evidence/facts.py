"""What experiments show. `conclusion` turns it into a finding's kind and proof, and `report` into sentences."""

from dataclasses import dataclass
from enum import Enum, auto

from bisect_tool.compare.difference import Difference
from bisect_tool.graph.model import Node
from bisect_tool.search.evidence.mistakes import Mistake
from bisect_tool.targets.contract import Failure


class Fact(Enum):
    """One possible outcome of an experiment. `report/evidence_text.py` says each in a sentence."""

    # Which nodes give wrong values
    BISECTED = auto()
    WRONG_ALONE = auto()
    WRONG_ON_OWN_INPUTS = auto()
    WRONG_BEFORE_NEG = auto()
    RIGHT_APART = auto()
    NOT_TRIED_APART = auto()
    WRONG_APART_TOO = auto()
    NOTHING_READ_BETWEEN = auto()
    WRONG_AT_EDGE = auto()
    # Which nodes fail
    FAILS_AT_EDGE = auto()
    FAILS_ALONE = auto()
    FAILS_ONLY_TOGETHER = auto()
    CRASHES_ITS_NEIGHBOURS = auto()
    CRASHES_AT_OTHER_STAGE = auto()
    FAILS_LATER_NODES = auto()
    OPSET_REFUSED = auto()
    NO_INPUTS_REFUSED = auto()
    RUNS_IN_FLOAT = auto()
    FAILS_IN_FLOAT_TOO = auto()
    # Rounding, or a fault
    ERROR_STAYS_WHEN_NUDGED = auto()
    ERROR_STANDS_OUT = auto()
    REFERENCE_MOVES_AS_FAR = auto()
    RIGHT_IN_WIDER_TYPE = auto()
    WRONG_IN_WIDER_TYPE = auto()
    OVERFLOWS_FLOAT16 = auto()
    WOULD_OVERFLOW_FLOAT16 = auto()
    WRAPS_TO_32_BITS = auto()
    BEYOND_INT8_ROUNDING = auto()
    ONLY_SMALL_ERRORS = auto()
    ONLY_INT8_NOISE = auto()
    RESTORED_IN_FLOAT = auto()
    WOULD_BE_RESTORED_IN_FLOAT = auto()
    BETTER_IN_FLOAT = auto()
    WOULD_BE_BETTER_IN_FLOAT = auto()
    NO_BETTER_IN_FLOAT = auto()
    # Ties
    FAIR_ON_OWN_INPUTS = auto()
    FAIR_WITHIN_TOLERANCE = auto()
    SAME_CHOICE_ALONE = auto()
    BREAKS_TIES_OTHERWISE = auto()
    NOT_TRIED_ALONE = auto()
    MORE_THAN_A_TIE = auto()
    # Running again
    DRAWS_RANDOM_NUMBERS = auto()
    RIGHT_WHEN_REPEATED = auto()
    OUTPUTS_CHANGE_WHEN_REPEATED = auto()
    GARBAGE_CHANGES_WHEN_REPEATED = auto()
    OTHER_DISTRIBUTION = auto()
    # The check that showed it
    RIGHT_ON_FIRST_CALL = auto()
    CONVERTED_AT_OTHER_SIZE = auto()
    KEEPS_FIRST_SIZE = auto()
    HOLDS_TRACED_SIZE = auto()
    ONLY_WITH_STOCK_SETTINGS = auto()
    ON_MADE_UP_INPUT = auto()
    PARTS_AT_STEP = auto()
    STATE_ADDS_UP = auto()
    # Other witnesses
    RUNTIMES_DISAGREE = auto()
    WITNESS_FOR_REFERENCE = auto()
    WITNESS_FOR_TARGET = auto()
    WITNESS_FOR_NEITHER = auto()
    WITNESS_NOT_ASKED = auto()
    # Bodies
    INSIDE_BODY = auto()
    BODY_RIGHT_ALONE = auto()
    BODY_WRONG_WITHOUT_CULPRIT = auto()
    BODY_NOT_TRIED = auto()
    SHOWS_IN_TRIMMED_BRANCH = auto()
    # Whether it accounts for the outputs
    BASELINE_RETURNS = auto()
    EXPLAINS_SHARE = auto()
    CHANGES_OUTPUTS = auto()
    REACHES_NO_OUTPUT = auto()
    RECOVERS_WHEN_CUT_OUT = auto()
    FAILURE_GONE_WHEN_CUT_OUT = auto()
    REST_IS_EXPLAINED = auto()
    REST_IS_SAME_FAULT = auto()
    STILL_DIFFERS_WHEN_CUT_OUT = auto()
    NOT_CUT_OUT = auto()
    LOOKING_CHANGED_OUTPUTS = auto()
    # A fresh conversion beside the user's file, or a float one beside int8
    FRESH_IS_RIGHT = auto()
    FLOAT_IS_RIGHT = auto()
    FRESH_HAS_OTHER_FINDING = auto()
    FRESH_LACKS_THIS_FAULT = auto()
    SEEN_IN_BOTH = auto()
    SHOWN_IN_FLOAT = auto()
    ONLY_FRESH_SAME_OUTPUTS = auto()
    ONLY_FRESH_OTHER_OUTPUTS = auto()
    # The cause, one level down
    NEEDS_ATTRIBUTE = auto()
    IGNORES_ATTRIBUTE = auto()
    NEEDS_DEFAULT_LEFT_OUT = auto()
    RIGHT_WITH_CONSTANT = auto()
    RIGHT_WITH_7_BIT_WEIGHTS = auto()
    RIGHT_WITH_FIXED_SHAPES = auto()
    TOO_MANY_AXES = auto()
    RIGHT_WITH_SWITCH = auto()
    SWITCH_CHANGES_NO_OUTPUT = auto()
    SWITCH_LEAVES_MODEL_WRONG = auto()
    ERROR_PASSES_TOLERANCE = auto()
    ERROR_MAGNIFIED = auto()
    # The application, and the export
    APPLICATION_DIFFERS = auto()
    MISTAKE = auto()
    MISTAKES_REPRODUCE_IT = auto()
    MISTAKES_EXPLAIN_SHARE = auto()
    RIVAL_MISTAKE = auto()
    NO_MISTAKE_FITS = auto()
    EXPORT_DIFFERS = auto()
    EXPORT_MAY_TIE = auto()
    # What was not settled, or could not be run
    NO_PART_FAILS = auto()
    NO_GROUP_AT_FAULT = auto()
    NONE_MATTERS_ALONE = auto()
    NOTHING_READ_EXPLAINS = auto()
    SURVEY_SKIPPED = auto()
    SURVEY_IMPOSSIBLE = auto()
    HANGS_ARE_TOO_SLOW = auto()
    CANNOT_SLICE = auto()
    CANNOT_CONVERT = auto()
    CANNOT_RUN_AGAIN = auto()
    SEARCH_STOPPED = auto()
    # Notes on the whole run
    NODES_READ = auto()
    TENSORS_ARE_QUANTISED = auto()
    MORE_LIES_BEHIND = auto()
    REST_DOES_NOT_RUN = auto()
    APPLICATION_AGREES = auto()
    EXPORT_AGREES = auto()
    DRAWS_FIXED = auto()
    OTHER_SHAPE_OF_DISTRIBUTION = auto()
    PARTLY_ON_CPU = auto()
    FILE_IS_STOCK = auto()
    # What was not checked
    ONE_SIZE_A_CONVERSION = auto()
    FILE_REFUSES_SIZE = auto()
    REFERENCE_REFUSES_INPUT = auto()
    MADE_UP_INPUT_SET_ASIDE = auto()
    MAY_CARRY_STATE = auto()
    NOT_ALL_SEARCHED = auto()
    TOO_SLOW_TO_EMULATE = auto()
    NO_FLOAT16_HERE = auto()


@dataclass(frozen=True)
class Evidence:
    """A fact, with the particulars that its sentence names."""

    fact: Fact
    nodes: tuple[Node, ...] = ()
    count: int = 0
    total: int = 0
    value: float = 0.0
    """A share, an error or a factor."""
    before: float = 0.0
    name: str = ""
    """Of an attribute, an option, a body, a precision or a witness."""
    detail: str = ""
    reordered: bool = False
    difference: Difference | None = None
    failure: Failure | None = None
    mistakes: tuple[tuple[Mistake, str], ...] = ()
    """Of an application, each with the input or output that it is made in."""
