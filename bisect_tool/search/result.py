"""What a search returns. `report.json` is these classes, field for field."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from bisect_tool.compare.choices import Contest, Effect
from bisect_tool.compare.difference import Difference
from bisect_tool.compare.judge import Judgement
from bisect_tool.graph.source import ModuleGroup, Source


class Verdict(StrEnum):
    """The answer for the whole model."""

    MATCH = "match"
    DIVERGES = "diverges"
    FAILS = "fails"
    INCONCLUSIVE = "inconclusive"


class Kind(StrEnum):
    """What sort of cause a finding is."""

    OPERATOR = "operator"
    FUSION = "fusion"
    TIE = "tie"
    PRECISION = "precision"
    DRIFT = "drift"
    UNSUPPORTED = "unsupported"
    CRASH = "crash"
    REFERENCE = "reference"
    NONDETERMINISTIC = "nondeterministic"
    STATEFUL = "stateful"
    APPLICATION = "application"
    EXPORT = "export"
    UNEXPLAINED = "unexplained"


NOBODYS_FAULT = (Kind.TIE, Kind.DRIFT, Kind.REFERENCE, Kind.UNEXPLAINED)


class Answer(StrEnum):
    """What one probe says of the symptom."""

    GOOD = "good"
    BAD = "bad"
    UNTESTABLE = "untestable"

    @classmethod
    def of(cls, is_good: object) -> "Answer":
        return cls.GOOD if is_good else cls.BAD


class Support(StrEnum):
    """How an experiment bears on its finding."""

    SUPPORTS = "supports"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Step:
    """One line of the search's log."""

    phase: str
    text: str
    answer: Answer | None = None
    seconds: float = 0.0
    """Since the run began."""


@dataclass(frozen=True)
class Experiment:
    """One piece of a finding's evidence, as a sentence."""

    name: str
    outcome: Support
    text: str


@dataclass(frozen=True)
class Cause:
    """What lies behind a finding, one level below the node."""

    kind: str
    """`attribute`, `switch`, `pattern`, `shapes`, `constant`, `weights`, `growth`, `conversion` or `mistake`."""
    text: str
    option: str | None = None
    """For a switch, the `KEY=VALUE` that `--option` takes."""


@dataclass(frozen=True)
class Operator:
    """A node of a finding, with its attributes and tensors."""

    node: str
    op_type: str
    attributes: dict[str, str]
    inputs: tuple[str, ...]
    """Type and shape, as in `float32[1,3,8,8]`, after `const` for a weight."""
    outputs: tuple[str, ...]
    source: Source | None = None


@dataclass(frozen=True)
class Tie:
    """How many choices a tie moved, and by how narrow a margin."""

    moved: int
    choices: int
    gap: float | None
    noise: float | None
    """How far the target's input to the node is from the reference's. None if it could not be read."""
    outputs_reordered: bool
    """Whether the model's outputs hold the same values once order is ignored."""
    contests: tuple[Contest, ...]


@dataclass(frozen=True)
class Contributor:
    """One operator's part in drift."""

    op_type: str
    nodes: int
    effect: float
    """The output error that these nodes' own errors cause alone, as a share of the whole."""


@dataclass(frozen=True)
class Release:
    """What one release of the target makes of a reproducer."""

    version: str
    answer: Answer
    remark: str = ""


@dataclass(frozen=True)
class Releases:
    """What other releases of the target make of a finding's reproducer."""

    summary: str
    tried: tuple[Release, ...]


@dataclass(frozen=True)
class Finding:
    """One cause of the outputs' difference."""

    kind: Kind
    nodes: tuple[str, ...]
    summary: str
    reproducer: str | None = None
    sites: tuple[tuple[str, ...], ...] = ()
    effect: Effect | None = None
    proved: bool = False
    """Whether the baseline's difference came back with it, or went without it, within the tolerance."""
    operators: tuple[Operator, ...] = ()
    differences: tuple[Difference, ...] = ()
    """At these nodes' outputs."""
    experiments: tuple[Experiment, ...] = ()
    causes: tuple[Cause, ...] = ()
    words: str | None = None
    """What the converter or runtime said."""
    tie: Tie | None = None
    contributors: tuple[Contributor, ...] = ()
    meaning: str = ""
    advice: tuple[str, ...] = ()
    releases: Releases | None = None
    share: float | None = None
    """If it is not proved, the share of the difference that a substitution did bring back."""
    source: Source | None = None
    """Where its nodes are in the code that the model was exported from."""
    modules: tuple[ModuleGroup, ...] = ()
    """Its sites, grouped by module, if it has several."""


@dataclass(frozen=True)
class NodeError:
    """A node's row in the survey."""

    node: str
    op_type: str
    own: float | None
    """Its error on the target's own inputs. None where the target lost its output."""
    total: float | None


@dataclass(frozen=True)
class NodeNoise:
    """What one node's rounding to int8 does."""

    node: str
    op_type: str
    effect: float
    """The output error that its own error causes alone, as a share of the whole."""
    sqnr: float
    """In dB, on its own inputs. `total_sqnr` includes what it inherits."""
    total_sqnr: float
    clipped: float
    """The share of its values that lie outside the range that the target gave."""


@dataclass(frozen=True)
class Quantisation:
    """Which nodes lose most in int8, and which to keep in float."""

    nodes: tuple[NodeNoise, ...]
    """Those that matter most, in order."""
    keep_float: tuple[str, ...] = ()
    error: float | None = None
    """Of the outputs, with those nodes in float."""
    restores: bool = False
    measured: bool = False
    """Whether the model was really quantised that way. If not, `error` is a prediction."""


@dataclass(frozen=True)
class Samples:
    """How many of several samples diverge."""

    given: int
    run: int
    """Fewer if the target fails."""
    diverging: int
    worst: str
    """The one that the rest of the report is about."""
    names: tuple[str, ...]
    """Of the first that diverge, the worst first."""


@dataclass(frozen=True)
class Checked:
    """What the verdict covers. A fault ends the checks, so then this is how far they got."""

    summary: str
    settings: tuple[str, ...]
    samples: int
    sizes: tuple[str, ...]
    calls: int
    """Of one loaded model."""
    steps: int = 0
    """With `--feed`."""
    parted_at_step: int | None = None
    not_checked: tuple[str, ...] = ()
    worst: dict[str, Judgement] = field(default_factory=dict)
    """By the settings: the largest error of all their checks, and its limit."""


@dataclass(frozen=True)
class Stats:
    """What the run cost."""

    conversions: int = 0
    seconds: float = 0.0
    whole_conversions: int = 0
    """Those of at least half of the model's nodes."""
    cached_probes: int = 0


@dataclass(frozen=True)
class ModelInfo:
    """Which model was run."""

    path: str = ""
    sha256: str = ""
    nodes: int = 0
    opset: int = 0
    constants: int = 0
    """How many of the `nodes` are Constant nodes, which reports count as weights."""


@dataclass(frozen=True)
class TargetInfo:
    """Which target it ran on."""

    name: str = ""
    version: str = ""
    precision: str = "fp32"
    options: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    """The user's own interpreter, if one was given."""
    packages: dict[str, str] = field(default_factory=dict)
    device: str | None = None
    converted: str | None = None
    """The name of what was given with `--converted`, `--against` or `--dumps`."""


@dataclass(frozen=True)
class Setup:
    """How it was judged, and where."""

    tolerance: float = 0.0
    floor: float = 0.0
    strategy: str = "auto"
    all: bool = False
    inputs: str = ""
    """Where they came from."""
    reference: str = ""
    platform: str = ""
    tool: str = ""
    metric: str = "default"
    threshold: float | None = None
    """The metric's. The search itself goes by `tolerance`."""
    sample_files: dict[str, str] = field(default_factory=dict)
    """For `sample 3` and the like, as the log and the reports to hand on call them, the user's own files."""


@dataclass(frozen=True)
class Result:
    """Everything that a run found."""

    verdict: Verdict
    complete: bool = True
    findings: tuple[Finding, ...] = ()
    stats: Stats = Stats()
    reason: str | None = None
    """Why the search stopped early, or could not start."""
    unlisted: int = 0
    """More causes that the proof came across. `--all` makes findings of them."""
    further: tuple[Finding, ...] = ()
    """Those causes, without reproducers."""
    harmless: tuple[Finding, ...] = ()
    """Wrong nodes whose error reaches no output."""
    outputs: tuple[Difference, ...] = ()
    words: str | None = None
    """What the converter or runtime said of the whole model, if it fails."""
    warnings: tuple[str, ...] = ()
    model: ModelInfo = ModelInfo()
    target: TargetInfo = TargetInfo()
    setup: Setup = Setup()
    steps: tuple[Step, ...] = ()
    survey: tuple[NodeError, ...] = ()
    samples: Samples | None = None
    quantisation: Quantisation | None = None
    folder: Path | None = None
    """The run folder. It is not stored, since folders move."""
    checked: Checked | None = None
    latent: tuple[Finding, ...] = ()
    """Operators that the target gets wrong on other inputs than the user's. They leave the verdict as it is."""

    @property
    def causes(self) -> tuple[Finding, ...]:
        """Every known cause of the outputs' difference."""
        return (*self.findings, *self.further)

    @property
    def only_order_changed(self) -> bool:
        """The outputs differ, and only because ties put the same things in another order."""
        ties = [*self.findings, *(each for each in self.further if each.tie)]
        reorders = (each.effect is Effect.ORDER and each.tie and each.tie.outputs_reordered for each in ties)
        return bool(self.findings) and self.complete and all(reorders)
