"""The last check of a folder that was made with `--data`: its accuracy on the labelled samples too."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bisect_tool.compare.accuracy import Use, paired_interval
from bisect_tool.convert.result import Top1
from bisect_tool.convert.ship_check import Case, ShipCheck
from bisect_tool.inputs.samples import Sample
from bisect_tool.reference.runtime import Session
from bisect_tool.repair.quantised import Tallies
from bisect_tool.repair.result import Obstacle, Stuck
from bisect_tool.repair.variant import Variant
from bisect_tool.text import counted

MOST_BATCH_BYTES = 64 * 2**20
MOST_BATCH_SAMPLES = 128  # Each adds two names to a command line.


class LabelledCheck(ShipCheck):
    """Without labels it is the plain check."""

    def __call__(self, variant: Variant) -> Sample | None:
        rejected, task = super().__call__(variant), variant.task
        if self.passed and (labelled := task.run.labelled) and labelled.output in task.original.outputs:
            passed, self.passed, title = self.passed, None, counted(len(task.samples), "labelled sample")
            tallies = self._tallied(variant, {labelled.output: Use.CLASSES}, task.samples, title)
            if (drop := tallies[labelled.output].drop()) and not drop.agrees:
                raise Stuck(Obstacle(f"The converted files fail their check. On {title}: {drop}.", is_noise=True))
            self.passed = replace(passed, top_1=top_1_of(tallies))
        return rejected

    def _tallied(
        self, variant: Variant, uses: Mapping[str, Use | None], samples: Sequence[Sample], title: str
    ) -> Tallies:
        """In batches, so that the outputs of a large model are never all in memory."""
        tallies, batch, size = Tallies(variant.task.run, uses), dict[str, Case](), 0
        session = session_of(variant)
        for sample in samples:
            case = batch[sample.name] = case_of(variant, session, sample, title)
            size += sum(each.nbytes for each in (*case.feeds.values(), *case.expected.values()))
            if size > MOST_BATCH_BYTES or len(batch) >= MOST_BATCH_SAMPLES or sample is samples[-1]:
                for name, (each, actual) in zip(batch, self._ran(variant, list(batch.values())), strict=True):
                    tallies.add(name, each.expected, actual)
                batch, size = {}, 0
        return tallies


def session_of(variant: Variant) -> Session:
    return variant.task.run.reference({}, variant.task.original).session()


def case_of(variant: Variant, session: Session, sample: Sample, title: str, is_made_up: bool = False) -> Case:
    feeds = sample.load()
    return Case(title, feeds, session({**feeds, **variant.interface.values}), is_made_up)


def top_1_of(tallies: Tallies) -> Top1 | None:
    if not (tally := next((each for each in tallies.values() if each.right), None)):
        return None
    total, both, lost, gained = (
        tally.right.total(),
        *(tally.right[x] for x in ((True, True), (True, False), (False, True))),
    )
    return Top1(total, both + lost, both + gained, paired_interval(total, lost, gained), tally.max_drop)
