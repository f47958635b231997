"""The learned decider as it is stored and served: a committee, its stopping rule, and how it is read."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from textual_bayes.calibration.classifier import NGRAMS, Classifier
from textual_bayes.calibration.decider import Evidence
from textual_bayes.calibration.field_ballots import Vote, classes, count_field_votes, standings
from textual_bayes.calibration.readout import Ballots, Floats, ReadOut, Signal
from textual_bayes.ensemble.polling import Poll, Rule
from textual_bayes.ensemble.systems import USUAL_LOGPROB
from textual_bayes.ensemble.voting import Group
from textual_bayes.task.answers.base import words
from textual_bayes.task.answers.structured import Structured
from textual_bayes.task.definition import Parameter, Question, Task

SHORTLIST = 8
"""The choices that a local model scores for a question, where there are more than `MOST_SCORED`."""
MOST_SCORED = 12
LARGEST_WEIGHT = 1e9
LEAST_CHANCE = 0.01

Verdict = Mapping[str, float]
"""The probability that a first model's decider gave to some answers, which a fallback's decider is told."""


def verdict_of(evidence: Evidence) -> Verdict:
    return {} if evidence.answer is None else evidence.chances or {evidence.answer: evidence.score}


def with_verdicts(
    task: Task, ballots: Ballots, options: Sequence[Sequence[str]], verdicts: Sequence[Verdict]
) -> Ballots:
    """Returns the ballots with one more hint, which is how likely the first model found each option."""
    key, hint = task.answer_type.key, np.zeros(ballots.hints.shape[:2])
    for row, (offered, verdict) in enumerate(zip(options, verdicts, strict=True)):
        chances = {key(answer): chance for answer, chance in verdict.items()}
        hint[row, : len(offered)] = [chances.get(key(option), 0.0) for option in offered]
    hint = np.log(hint.clip(LEAST_CHANCE) / LEAST_CHANCE) / 2
    return replace(ballots, hints=np.dstack([ballots.hints, hint]))


def count_votes(
    task: Task,
    questions: Sequence[Question],
    votes: Sequence[Sequence[Vote]],
    outputs: Floats,
    signal: Signal,
) -> tuple[Ballots, list[list[str]]]:
    """Returns the ballots and each row's options, given the votes by row and member."""
    options = [
        list(task.choices or dict.fromkeys(filter(None, (vote.answer for vote in row)))) for row in votes
    ]
    width = len(task.choices) or len(votes[0]) + 1
    shares, logprobs = np.zeros((len(votes[0]), len(votes), width)), np.zeros((len(votes[0]), len(votes)))
    for row, (own, offered) in enumerate(zip(votes, options, strict=True)):
        for member, vote in enumerate(own):
            if vote.answer is None:
                continue
            logprobs[member, row] = USUAL_LOGPROB if vote.logprob is None else vote.logprob
            if signal == "probabilities" and task.choices:
                shares[member, row] = _probabilities(vote, offered)
            else:
                shares[member, row, offered.index(vote.answer)] = 1
    if task.choices:
        return Ballots(shares, logprobs, outputs[..., None], signal, is_open=False), options
    hints = np.zeros((len(votes), width, outputs.shape[1] + 2))
    for row, (question, offered) in enumerate(zip(questions, options, strict=True)):
        text = question.text.casefold()
        for place, answer in enumerate(offered):
            hints[row, place] = (
                *outputs[row] / 2,
                answer.casefold() in text,
                math.log(len(words(answer)) or 1),
            )
    return Ballots(shares, logprobs, hints, signal, is_open=True), options


def _probabilities(vote: Vote, choices: Sequence[str]) -> list[float]:
    usual = math.exp(USUAL_LOGPROB)
    known = vote.probabilities or {vote.answer or "": usual, "": (1 - usual) / (len(choices) - 1)}
    least = min(known.values())  # A choice that was not scored is no likelier than any that was.
    return [known.get(choice, least) for choice in choices]


def leaders(ballots: Ballots, probabilities: Floats) -> NDArray[np.int64]:
    """Returns each row's likeliest option among those that can be the answer."""
    places: NDArray[np.int64] = np.where(ballots.offered, probabilities, -1).argmax(1)
    return places


def with_shortlist(question: Question, choices: Sequence[str], outputs: Floats) -> Question:
    """Returns the question with the choices that the classifier finds likeliest, if there are many."""
    if len(choices) <= MOST_SCORED:
        return question
    return replace(question, shortlist=tuple(choices[index] for index in np.argsort(-outputs)[:SHORTLIST]))


@dataclass(frozen=True)
class Search:
    """A search says how the thresholds will be looked for. It is fixed before the certify rows are asked."""

    scales: tuple[float, ...]
    """What an answer's chance of being wrong is multiplied by, and then each watched label's probability."""
    starts: tuple[tuple[float, float], ...]
    """The coverage at which each run of tests starts, with its share of `delta`."""


@dataclass(frozen=True)
class Wave:
    members: int
    """The number of members that have been asked once this wave has ended."""
    read_out: ReadOut


@dataclass(frozen=True)
class LearnedDecider:
    """A learned decider asks its members a wave at a time, and reads their replies beside the input."""

    members: tuple[Parameter, ...]
    waves: tuple[Wave, ...]
    settled: float
    """The probability from which an answer stands, and no later wave is asked."""
    signal: Signal
    classifier: Classifier
    fallback: "LearnedDecider | None" = None
    """The decider that reads a fallback model, beside this one's verdict."""

    def fault(self, task: Task, is_fallback: bool = False) -> str | None:
        """Returns why an imported decider cannot answer for this task, or None if it can."""
        sizes, classifier = [wave.members for wave in self.waves], self.classifier
        if (
            not sizes
            or sizes != sorted(set(sizes))
            or sizes[0] < 1
            or not sizes[-1] == len(self.members) <= 200
        ):
            return "its waves must rise to the number of its members, which is at most 200"
        if any(each.prompts.keys() != {stage.name for stage in task.stages} for each in self.members):
            return "each member needs a prompt for every stage"
        if not all(example.targets for each in self.members for example in each.demonstrations):
            return "each demonstration needs a target"
        outputs, widths = len(task.choices) or 1, set(map(len, classifier.weights))
        if isinstance(task.answer_type, Structured):
            outputs = len(classes(task.answer_type))
            rates = outputs + len(task.answer_type.names)
            if (
                len(sizes) > 1
                or len(classifier.rates) != rates
                or not all(0 < each < 1 for each in classifier.rates)
            ):
                return f"it needs one wave, and its classifier {rates} rates between 0 and 1"
        if (
            not len(classifier.weights) == len(classifier.intercepts) == len(classifier.limits) == outputs
            or len(widths) != 1
        ):
            return f"its classifier needs {outputs} rows of weights of one length, with intercepts and limits"
        if (widths.pop() == NGRAMS) != (classifier.embedding is None):
            return "its classifier's weights do not match its embedding"
        read_outs = [(*wave.read_out.weights, *wave.read_out.biases) for wave in self.waves]
        numbers = [*classifier.weights, classifier.intercepts, *classifier.limits, *read_outs]
        if max(max(map(abs, each), default=0) for each in numbers) > LARGEST_WEIGHT:
            return f"no weight may be larger than {LARGEST_WEIGHT:g}"
        for wave in self.waves:
            votes = [[Vote(None)] * wave.members]
            given = [Question("")], votes, np.zeros((1, outputs))
            if isinstance(task.answer_type, Structured):
                ballots: Ballots = count_field_votes(
                    task.answer_type, *given, np.array([classifier.rates]), self.signal
                )[0]
            else:
                ballots, options = count_votes(task, *given, self.signal)
                ballots = with_verdicts(task, ballots, options, [{}]) if is_fallback else ballots
            if (len(wave.read_out.weights), len(wave.read_out.biases)) != (
                len(ballots.terms()),
                len(task.choices),
            ):
                return f"its read-out for {wave.members} members has the wrong number of weights"
        if self.fallback and is_fallback:
            return "a fallback cannot have one of its own"
        return self.fallback.fault(task, is_fallback=True) if self.fallback else None


@dataclass(frozen=True)
class Deliberation:
    """A deliberation is a learned decider at work on one question. It is that poll's stopping rule."""

    decider: LearnedDecider
    task: Task
    question: Question
    outputs: Floats | str
    """The classifier's outputs for the question, or else why there are none."""
    verdict: Verdict | None = None
    """What the first model made of the question, if this is a fallback model's deliberation."""

    def waves(self) -> Iterator[range]:
        ends = [0, *(wave.members for wave in self.decider.waves)]
        return map(range, ends, ends[1:])

    def is_settled(self, poll: Poll, asked: int) -> bool:
        if self._lapse(poll) or poll.leader is None:
            return False
        return max(self._weigh(poll).values(), default=0) >= self.decider.settled

    def evidence(self, poll: Poll, rule: Rule, given: Group | None = None) -> Evidence:
        """Returns the evidence for the decider's own answer, or for one that is `given`."""
        if lapse := self._lapse(poll):
            return replace(Evidence.of(poll, rule, given or poll.leader), lapse=lapse)
        if isinstance(self.task.answer_type, Structured):
            return self._evidence_by_field(self.task.answer_type, poll, rule, given)
        if poll.leader is None:  # The inputs alone never answer.
            return replace(Evidence.of(poll, rule, given), learned_score=0.0)
        chances, groups = self._weigh(poll), {group.answer: group for group in poll.groups}
        best = max(chances, key=chances.__getitem__)
        group = given or groups.get(best, Group(best, 0.0))
        evidence = Evidence.of(poll, rule, group)
        return replace(
            evidence,
            learned_score=sum(chances.get(each, 0.0) for each in evidence.near or [group.answer]),
            chances=chances if self.task.choices else {},
            leads=group.answer == best,
        )

    def _evidence_by_field(
        self, answer_type: Structured, poll: Poll, rule: Rule, given: Group | None
    ) -> Evidence:
        assert not isinstance(self.outputs, str)
        decider, votes = (
            self.decider,
            [Vote(each.answer, field_logprobs=each.field_logprobs) for each in poll.replies],
        )
        rates = np.array([decider.classifier.rates])
        ballots, options = count_field_votes(
            answer_type, [self.question], [votes], self.outputs[None], rates, decider.signal
        )
        weighed = standings(
            answer_type, options, decider.waves[-1].read_out(ballots), ballots.votes.sum((0, 2)) > 0
        )
        evidence = Evidence.of(poll, rule, given or poll.composed(weighed)).with_fields(answer_type, weighed)
        return replace(evidence, learned_score=evidence.support)

    def _lapse(self, poll: Poll) -> str | None:
        if poll.faults:
            return "a member of the committee did not reply"
        if isinstance(self.outputs, str):
            return self.outputs
        answered = [reply for reply in poll.replies if reply.answer is not None]
        if self.decider.signal == "probabilities" and any(reply.logprob is None for reply in answered):
            return "the model has stopped giving log-probabilities: fit the job again"
        return None

    def _weigh(self, poll: Poll) -> dict[str, float]:
        """Returns the probability of each answer that the decider could give."""
        assert not isinstance(self.outputs, str)
        spelling = {poll.meanings.of(group.answer): group.answer for group in poll.groups}
        votes = [
            Vote(each.answer and spelling[poll.meanings.of(each.answer)], each.probabilities, each.logprob)
            for each in poll.replies
        ]
        ballots, [options] = count_votes(
            self.task, [self.question], [votes], self.outputs[None], self.decider.signal
        )
        if self.verdict is not None:
            ballots = with_verdicts(self.task, ballots, [options], [self.verdict])
        read_out = next(wave.read_out for wave in self.decider.waves if wave.members == len(votes))
        return dict(zip(options, read_out(ballots)[0].tolist(), strict=False))
