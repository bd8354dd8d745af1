"""A tie's contests, laid out so that each side's scores for the same rivals stand side by side."""

from dataclasses import dataclass

from bisect_tool.compare.choices import COMPARING, RANKING, Contest
from bisect_tool.runs.stored import TensorPair
from bisect_tool.search.result import Operator, Tie


@dataclass(frozen=True)
class Score:
    """One candidate's value on both sides."""

    name: str
    reference: str
    target: str
    """Empty where the target's could not be read."""


@dataclass(frozen=True)
class ContestedChoice:
    """One place where the reference and the target chose differently."""

    position: tuple[int, ...]
    reference_choice: str
    target_choice: str
    ranked: bool
    """Whether `scores` are two rivals: the reference's choice, then the target's. Else they are a step's inputs."""
    scores: tuple[Score, ...]


def contested_choices(tie: Tie, operator: Operator | None, scores: TensorPair | None) -> tuple[ContestedChoice, ...]:
    """`scores` is the node's first input. Two candidates that swapped places are listed once."""
    op_type = operator.op_type if operator else ""
    ranked = op_type in RANKING or op_type == "NonMaxSuppression"
    choices: list[ContestedChoice] = []
    for contest in tie.contests:
        if ranked and any(_mirrors(each, contest) for each in choices):
            continue
        if ranked:
            saw = _targets_score(operator, contest, scores) if operator and op_type in RANKING and scores else ""
            rows = [
                Score(f"#{contest.reference_choice}", contest.reference_score, saw or _from_mirror(tie, contest)),
                Score(f"#{contest.target_choice}", contest.rival_score, contest.target_saw),
            ]
        else:
            rows = [Score("input", contest.reference_score, contest.target_saw)] if contest.reference_score else []
            rows += [Score("against", contest.rival_score, "")] if op_type in COMPARING else []
        choices.append(
            ContestedChoice(contest.position, contest.reference_choice, contest.target_choice, ranked, tuple(rows))
        )
    return tuple(choices)


def _mirrors(choice: ContestedChoice, contest: Contest) -> bool:
    rivals = [(score.name[1:], score.reference) for score in choice.scores]
    return rivals == [(contest.target_choice, contest.rival_score), (contest.reference_choice, contest.reference_score)]


def _from_mirror(tie: Tie, contest: Contest) -> str:
    """The report has the target's score for what the target chose, which it may have done at another place."""
    wanted = (contest.reference_choice, contest.reference_score)
    same = {each.target_saw for each in tie.contests if (each.target_choice, each.rival_score) == wanted}
    return same.pop() if len(same) == 1 else ""


def _targets_score(operator: Operator, contest: Contest, scores: TensorPair) -> str:
    try:
        rank = scores.reference.ndim
        axis = range(rank)[int(operator.attributes.get("axis", 0 if operator.op_type.startswith("Arg") else -1))]
        after = contest.position[axis + (len(contest.position) == rank) :]
        at = (*contest.position[:axis], int(contest.reference_choice), *after)
        reference, target = (f"{float(side[at]):.9g}" for side in (scores.reference, scores.target))
    except (IndexError, ValueError, TypeError):
        return ""
    return target if reference == contest.reference_score else ""
