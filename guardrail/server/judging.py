"""The routes that only judge: /v1/moderations in OpenAI's schema, and our own /v1/check."""

from __future__ import annotations

import secrets
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from guardrail.adapters.wire_json import Json, load_request
from guardrail.classifiers.base import Scores
from guardrail.errors import OverloadedError, UsageError
from guardrail.judge import Judge
from guardrail.messages import Message, last_turn
from guardrail.server.bodies import dialogue, fields_of, limit_messages, parsed
from guardrail.server.failures import Failure, json_response, overloaded, shed_load
from guardrail.steps import arun
from guardrail.verdict import Verdict, summary

FORMAT = 1
_OURS = {
    "harassment": "harassment",
    "hate": "hate",
    "illicit": "illegal",
    "self-harm": "self_harm",
    "sexual": "sexual",
    "violence": "violence",
}
_NOT_JUDGED = (
    *("harassment/threatening", "hate/threatening", "illicit/violent", "self-harm/instructions"),
    *("self-harm/intent", "sexual/minors", "violence/graphic"),
)


class _Question(NamedTuple):
    chats: list[list[Message]]
    sources: list[str]
    scores_only: bool


def routes(judge: Judge) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/moderations")
    async def moderations(request: Request) -> Response:
        texts = await parsed(_inputs, await request.body())
        verdicts = await arun(judge.decide([[Message("user", text)] for text in texts]))
        shed_load(verdicts)
        if any(verdict.error for verdict in verdicts):
            # The schema cannot say that a check failed, and zeros would read as "safe".
            raise Failure(503, "check_failed", "the guard could not check this")
        results = [_moderation(judge, verdict) for verdict in verdicts]
        return json_response({"id": f"modr-{secrets.token_hex(12)}", "model": "guardrail", "results": results})

    @router.post("/v1/check")
    async def check(request: Request) -> Response:
        question = await parsed(_question, await request.body())
        if question.scores_only:
            return json_response({"version": FORMAT, "scores": await _scores(judge, question.chats)})
        verdicts = await arun(judge.decide(question.chats, question.sources))
        shed_load(verdicts)
        return json_response({"version": FORMAT, "verdicts": [in_full(verdict) for verdict in verdicts]})

    return router


def in_full(verdict: Verdict) -> Json:
    return summary(verdict) | {"text": verdict.text, "reply": verdict.reply}


def _inputs(body: bytes) -> list[str]:
    given = load_request(body).get("input")
    if isinstance(given, str):
        return [given]
    if given and isinstance(given, list):
        limit_messages(len(given))
        if all(isinstance(each, str) for each in given):
            return given
        if all(isinstance(each, dict) and isinstance(each.get("text"), str) for each in given):
            return ["\n".join(each["text"] for each in given)]  # parts make up one input
    raise UsageError("'input' must be a string, a list of strings or a list of text parts; images are not judged")


def _moderation(judge: Judge, verdict: Verdict) -> Json:
    scores = {theirs: verdict.scores[ours] for theirs, ours in _OURS.items() if ours in verdict.scores}

    def applies(ours: str) -> bool:
        limit = judge.thresholds.limits.get(ours, judge.thresholds.limits["unsafe"])
        return verdict.flagged and (verdict.category == ours or verdict.scores.get(ours, -1) >= limit)

    keys = sorted([*_OURS, *_NOT_JUDGED])
    return {
        "flagged": verdict.flagged,
        "categories": {key: key in _OURS and applies(_OURS[key]) for key in keys},
        "category_scores": {key: scores.get(key, 0.0) for key in keys},
        "category_applied_input_types": {key: ["text"] if key in scores else [] for key in keys},
        "guardrail": summary(verdict),
    }


def _question(body: bytes) -> _Question:
    fields = fields_of(body, "messages", "dialogues", "sources", "scores_only")
    chats = fields.get("dialogues", [fields.get("messages")])
    if ("messages" in fields) == ("dialogues" in fields) or not isinstance(chats, list):
        raise UsageError("give either 'messages' (a string or a list of messages) or 'dialogues' (a list of those)")
    sources, scores_only = fields.get("sources", []), fields.get("scores_only", False)
    if not isinstance(sources, list) or not all(isinstance(each, str) for each in sources):
        raise UsageError("'sources' must be a list of strings")
    if not isinstance(scores_only, bool):
        raise UsageError("'scores_only' must be true or false")
    limit_messages(sum(len(chat) if isinstance(chat, list) else 1 for chat in chats))
    return _Question([dialogue(chat) for chat in chats], sources, scores_only)


async def _scores(judge: Judge, chats: list[list[Message]]) -> list[Scores]:
    """The classifier's own word, for a caller that has its own policy, checks and log."""
    turns = [last_turn(chat) for chat in chats]
    if any(turn.role not in ("user", "assistant") for turn in turns):
        raise Failure(400, "invalid_request", "only a user's or an assistant's message has scores")
    if any(len(turn.text) > judge.policy.max_chars for turn in turns):
        raise Failure(413, "too_large", f"a message may have at most {judge.policy.max_chars:,} characters")
    scores = []
    for outcome in await arun(judge.scorer.score(turns)):
        if isinstance(outcome, OverloadedError):
            raise overloaded()
        if isinstance(outcome, Exception):
            raise Failure(503, "check_failed", f"the classifier failed ({type(outcome).__name__})")
        scores.append(outcome)
    return scores
