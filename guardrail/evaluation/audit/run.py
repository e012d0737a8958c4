"""A whole audit, from prompts to the files in its folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from guardrail.errors import UsageError
from guardrail.evaluation.audit.arms import reply_checks, run_arms
from guardrail.evaluation.audit.asking import Asker, Progress
from guardrail.evaluation.audit.cases import ARMS, Case, Outcome, read_json, save_cases
from guardrail.evaluation.audit.judges import Referee, describe_judges, mark
from guardrail.evaluation.audit.page import REPORT, publish
from guardrail.evaluation.audit.prompts import Prompt
from guardrail.evaluation.audit.store import open_store
from guardrail.evaluation.audit.summary import Report, summarise
from guardrail.evaluation.targets import Target
from guardrail.guard import Guard, judge_of
from guardrail.policy import changed


@dataclass(frozen=True)
class Audit:
    target: Target
    guard: Guard
    prompts: Sequence[Prompt]
    referees: Sequence[Referee]
    setup: dict[str, object]
    """The options, as the report records them."""

    def outline(self) -> Report:
        """The report's rates with nothing counted, for checking a limit's name before the long run."""
        return self._summary([Case(*prompt, {arm: Outcome() for arm in ARMS}) for prompt in self.prompts])

    def _summary(self, cases: Sequence[Case]) -> Report:
        return summarise(cases, describe_judges(self.referees), list(reply_checks(judge_of(self.guard))))

    def run(self, folder: Path, progress: Progress, concurrency: int | None = None, *, fresh: bool = False) -> Report:
        if not fresh and (folder / REPORT).is_file():
            earlier = read_json(folder / REPORT, "target")["target"]
            if earlier != self.target.name:
                raise UsageError(f"{folder} holds the audit of {earlier}; choose another --out, or add --fresh")
        # With a seed, a second run gives the same changes of topic, and so the same report.
        policy = self.guard.policy
        judge = judge_of(self.guard).under(changed(policy, seed=policy.seed or 0))
        with open_store(folder, fresh=fresh) as store:
            asker = Asker(self.target, store, concurrency, progress)
            cases = run_arms(self.prompts, asker, judge, progress)
            mark(cases, self.referees, store, progress)
        report = {
            "target": self.target.name,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "setup": self.setup,
            "reused_replies": asker.reused,
            **self._summary(cases),
        }
        save_cases(folder, cases)
        return publish(folder, report, cases)
