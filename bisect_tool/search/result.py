"""What a search returns. `report.json` is these classes, field for field."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from bisect_tool.compare.choices import Contest, Effect
from bisect_tool.compare.difference import Difference


class Verdict(StrEnum):
    MATCH = "match"
    DIVERGES = "diverges"
    FAILS = "fails"
    INCONCLUSIVE = "inconclusive"


class Kind(StrEnum):
    OPERATOR = "operator"
    FUSION = "fusion"
    TIE = "tie"
    PRECISION = "precision"
    DRIFT = "drift"
    UNSUPPORTED = "unsupported"
    CRASH = "crash"
    REFERENCE = "reference"
    NONDETERMINISTIC = "nondeterministic"
    APPLICATION = "application"
    EXPORT = "export"
    UNEXPLAINED = "unexplained"


NOBODYS_FAULT = (Kind.TIE, Kind.DRIFT, Kind.REFERENCE, Kind.UNEXPLAINED)


class Answer(StrEnum):
    GOOD = "good"
    BAD = "bad"
    UNTESTABLE = "untestable"


class Support(StrEnum):
    SUPPORTS = "supports"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Step:
    phase: str
    text: str
    answer: Answer | None = None
    seconds: float = 0.0
    """Since the run began."""


@dataclass(frozen=True)
class Experiment:
    name: str
    outcome: Support
    text: str


@dataclass(frozen=True)
class Cause:
    kind: str
    """`attribute`, `switch`, `pattern`, `shapes`, `constant`, `weights`, `growth`, `conversion` or `mistake`."""
    text: str
    option: str | None = None
    """For a switch, the `KEY=VALUE` that `--option` takes."""


@dataclass(frozen=True)
class Operator:
    node: str
    op_type: str
    attributes: dict[str, str]
    inputs: tuple[str, ...]
    """Type and shape, as in `float32[1,3,8,8]`, after `const` for a weight."""
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Tie:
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
    op_type: str
    nodes: int
    effect: float
    """The output error that these nodes' own errors cause alone, as a share of the whole."""


@dataclass(frozen=True)
class Release:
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
    kind: Kind
    nodes: tuple[str, ...]
    summary: str
    reproducer: str | None = None
    sites: tuple[tuple[str, ...], ...] = ()
    effect: Effect | None = None
    proved: bool = False
    """Whether a substitution showed that this, with any other findings, accounts for the outputs."""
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


@dataclass(frozen=True)
class NodeError:
    node: str
    op_type: str
    own: float | None
    """Its error on the target's own inputs. None where the target lost its output."""
    total: float | None


@dataclass(frozen=True)
class NodeNoise:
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
    given: int
    run: int
    """Fewer if the target fails."""
    diverging: int
    worst: str
    """The one that the rest of the report is about."""
    names: tuple[str, ...]
    """Of the first that diverge, the worst first."""


@dataclass(frozen=True)
class Stats:
    conversions: int = 0
    seconds: float = 0.0
    whole_conversions: int = 0
    """Those of at least half of the model's nodes."""
    cached_probes: int = 0


@dataclass(frozen=True)
class ModelInfo:
    path: str = ""
    sha256: str = ""
    nodes: int = 0
    opset: int = 0


@dataclass(frozen=True)
class TargetInfo:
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


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    complete: bool = True
    findings: tuple[Finding, ...] = ()
    stats: Stats = Stats()
    reason: str | None = None
    """Why the search stopped early, or could not start."""
    unlisted: int = 0
    """More causes that the proof came across. `--all` lists them."""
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

    @property
    def only_order_changed(self) -> bool:
        """The outputs differ, and only because ties put the same things in another order."""
        reorders = (each.effect is Effect.ORDER and each.tie and each.tie.outputs_reordered for each in self.findings)
        return bool(self.findings) and self.complete and all(reorders)
