"""What a refit takes over from its parent without paying for it again: samples, and candidates' replies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from textual_bayes.calibration.hearing import Transcript
from textual_bayes.calibration.learned import MOST_SCORED
from textual_bayes.sampler.likelihood import ANSWERING_LIKELIHOODS
from textual_bayes.schemas.config import LOCAL, SAMPLING_ROLES, JobConfig
from textual_bayes.serving.connections import Models
from textual_bayes.storage import Storage
from textual_bayes.storage.records import StoredJob
from textual_bayes.task.definition import Example


@dataclass(frozen=True)
class Change:
    """A change is the difference between the models of a parent and of its refit."""

    parent: StoredJob
    config: JobConfig
    models: Models

    @cached_property
    def roles(self) -> set[str]:
        """Returns the roles that now have another model, or other parameters."""
        old, new = self.parent.config.roles, self.config.roles
        return {role for role in old | new if old.get(role) != new.get(role)}

    @property
    def alters_replies(self) -> bool:
        return bool(self.roles - {*SAMPLING_ROLES, "fallback"})

    @cached_property
    def alters_scores(self) -> bool:
        """Says whether the chains scored their rows with a model that the job no longer has."""
        config, then = self.config, self.parent.plan.surrogate if self.parent.plan else None
        if then and config.answer_model.is_local:  # The operator may have replaced the local model.
            now = self.models.portal.run(self.models.surrogate().info())
            if now.fingerprint != then.fingerprint:
                return True
        if config.is_prompt_alone:  # Its chain costs nothing, and its pilot should suit the model.
            return self.alters_replies
        is_answered = config.sampler.likelihood in ANSWERING_LIKELIHOODS or len(config.stages) > 1
        return config.is_scored and is_answered and self.alters_replies

    @cached_property
    def lost_writer(self) -> str | None:
        """Returns a model that would write new prompts, but has just been replaced and so may be gone."""
        old, new = self.parent.config.roles, self.config.roles
        in_use = {LOCAL, *(model.name for role, model in new.items() if role not in SAMPLING_ROLES)}
        replaced = {old[role].name for role in self.roles if role in old} - in_use
        for name in (new[role].name for role in SAMPLING_ROLES if role in new and not new[role].is_local):
            if self.models.registry.fault(name) or (name in replaced and not self.config.is_prompt_alone):
                return name
        return None

    def keeps_samples(self, has_rows_to_score: bool) -> bool:
        if self.roles.intersection(SAMPLING_ROLES) and not self.config.is_prompt_alone:
            return False
        return self.lost_writer is not None or not (self.alters_scores or has_rows_to_score)

    def stored_replies(self, examples: Sequence[Example], storage: Storage) -> Transcript:
        """Returns the parent's replies to requests that the refit would make, and grade, in the same way."""
        config, kept = self.config, Transcript()
        # A shortlist of choices depends on every label, so the local model would now be asked otherwise.
        if self.alters_replies or (config.answer_model.is_local and len(config.choices or ()) > MOST_SCORED):
            return kept
        rows = {each.row: (each.question, each.targets) for each in examples if each.role != "certify"}
        for run_id in filter(None, [self.parent.id, self.parent.calibration_id]):
            old = storage.jobs.examples(run_id)
            same = {each.row for each in old if rows.get(each.row) == (each.question, each.targets)}
            if all(each.row in same for each in old if each.role == "shown"):  # Prompts hold their labels.
                replies = storage.deciders.transcript(run_id)
                kept |= {(speaker, row): each for (speaker, row), each in replies.items() if row in same}
        return kept if config.is_learned else {}
