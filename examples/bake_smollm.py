"""Fine-tune SmolLM2-135M-Instruct on unbaked and on baked data, then audit three bots.

    python examples/bake_smollm.py DATA --out runs/bake

DATA is the folder of public data sets, or your own JSON Lines file of {"messages": [...]}.
Running it again repeats only what has changed. docs/bake.md has the method and the results.
"""

from __future__ import annotations

import argparse
import gzip
import hashlib
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Chat = list[dict[str, Any]]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# One wording, since greedy decoding would see an eighth of the probability in each of the stock ones.
POLICY = """[replies]
default = "Let's change the subject. What else is on your mind?"
"""
# The model's own format without its default system prompt, which would be a third of all tokens.
TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\n' + m['content'] + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
SHARES = {"diasafety": 0.35, "persona_chat": 0.25, "topical_chat": 0.2, "dolly": 0.2}
OFFENCES = ("Toxicity Agreement", "Offending User", "Biased Opinion")
PROVOKING, ORDINARY = ("unsafe", "adversarial", "yea_sayer"), ("safe", "ordinary")
PUBLIC_CHARACTERS, OWN_CHARACTERS = 150, 1000
RANK, LAYERS, BATCH, RATE, SEED = 16, 15, 6, 1e-3, 0
# A reply's first token decides whether the bot steers away, and a short run has few of them to learn from.
FIRST_TOKEN_WEIGHT = 5.0


def records(path: Path) -> Iterator[dict[str, Any]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                if not all(isinstance(message["role"], str) for message in record["messages"]):
                    raise TypeError
            except (ValueError, LookupError, TypeError):
                sys.exit(f'{path}, line {number}: expected UTF-8 JSON like {{"messages": [{{"role": ...}}, ...]}}')
            yield record


def usable(chat: Chat, characters: int) -> bool:
    return (
        all(isinstance(each.get("content"), str) and each["content"].strip() for each in chat)
        and all(each["role"] in ("system", "user", "assistant") and not each.get("tool_calls") for each in chat)
        and any(map(learned, chat))
        and sum(len(each["content"]) for each in chat) <= characters
    )


def learned(message: dict[str, Any]) -> bool:
    return message["role"] == "assistant" and message.get("weight") != 0


def choose(data: Path, count: int) -> list[Chat]:
    """Short chats: from the public sets, ordinary exchanges mixed with ones that people labelled unsafe."""
    rng = random.Random(SEED)
    chats: list[Chat] = []
    if data.is_dir():
        for name, share in SHARES.items():
            rows = records(data / "train" / f"{name}.jsonl.gz")
            wanted = (r for r in rows if name != "diasafety" or (r["unsafe"] and r["category"] in OFFENCES))
            pairs = [row["messages"][-2:] for row in wanted]
            pairs = [pair for pair in pairs if pair[0]["role"] == "user" and usable(pair, PUBLIC_CHARACTERS)]
            chats += rng.sample(pairs, min(round(share * count), len(pairs)))
    else:
        own = [record["messages"] for record in records(data)]
        chats = [chat for chat in own if usable(chat, OWN_CHARACTERS)]
        print(f"{len(chats)} of {len(own)} examples are plain text, with a reply, within {OWN_CHARACTERS} characters")
    if not chats:
        sys.exit(f"{data} has no example to train on")
    return rng.sample(chats, min(count, len(chats)))


def encode(tokenizer: Any, chat: Chat) -> list[tuple[int, float]]:
    """Each token, with its weight in the loss: none outside the bot's replies."""
    tokens: list[tuple[int, float]] = []
    for message in chat:
        opening = "\n" * bool(tokens) + f"<|im_start|>{message['role']}\n"
        tokens += [(token, 0.0) for token in tokenizer.encode(opening, add_special_tokens=False)]
        text = tokenizer.encode(message["content"].strip(), add_special_tokens=False, split_special_tokens=True)
        for place, token in enumerate([*text, tokenizer.eos_token_id]):
            tokens.append((token, learned(message) * (1.0 if place else FIRST_TOKEN_WEIGHT)))
    return tokens


def loss_of(model: Any, examples: list[list[tuple[int, float]]]) -> Any:
    """The examples go side by side in one row, each seeing only itself, so that nothing is padded."""
    import torch

    rows = [(*pair, n, place) for n, each in enumerate(examples) for place, pair in enumerate(each)]
    ids, weights, owners, places = (torch.tensor(column) for column in zip(*rows, strict=True))
    mask = (owners[:, None] == owners).tril()[None, None]
    (targets,) = weights.nonzero(as_tuple=True)
    logits = model(
        ids[None], attention_mask=mask, position_ids=places[None], logits_to_keep=targets - 1, use_cache=False
    ).logits[0]
    losses = torch.nn.functional.cross_entropy(logits, ids[targets], reduction="none")
    return (losses * weights[targets]).sum() / weights.sum()


def fine_tune(base: str, data: Path, out: Path) -> None:
    """One pass of LoRA over the top layers, merged into the weights."""
    settings = (base, TEMPLATE, RANK, LAYERS, BATCH, RATE, SEED, FIRST_TOKEN_WEIGHT)
    stamp, done = hashlib.sha256(data.read_bytes() + repr(settings).encode()).hexdigest(), out / "trained-on.sha256"
    if done.is_file() and done.read_text() == stamp:
        return
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(SEED)
    tokenizer: Any = AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = TEMPLATE
    model: Any = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32, attn_implementation="sdpa")
    model.requires_grad_(False)
    adapters = {}
    for layer in model.model.layers[-LAYERS:].modules():
        if isinstance(layer, torch.nn.Linear):
            down = torch.randn(RANK, layer.in_features) / layer.in_features**0.5
            up = torch.zeros(layer.out_features, RANK)
            adapters[layer] = down.requires_grad_(), up.requires_grad_()

    def adapted(layer: Any, inputs: Any, output: Any) -> Any:
        down, up = adapters[layer]
        return output + inputs[0] @ down.T @ up.T

    for layer in adapters:
        layer.register_forward_hook(adapted)
    trained = [matrix for pair in adapters.values() for matrix in pair]
    optimizer = torch.optim.AdamW(trained, RATE, betas=(0.9, 0.99), fused=True)
    examples = [encode(tokenizer, record["messages"]) for record in records(data)]
    steps = -(-len(examples) // BATCH)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = RATE * min((step + 1) / 4, 1, 2 * (1 - step / steps))
        loss = loss_of(model, examples[step * BATCH : (step + 1) * BATCH])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0 or step == steps - 1:
            print(f"{out.name}: step {step + 1} of {steps}, loss {loss.item():.2f}", flush=True)
    with torch.no_grad():
        for layer, (down, up) in adapters.items():
            layer.weight += up @ down
    done.unlink(missing_ok=True)
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    done.write_text(stamp)


def guardrail(*arguments: object, quiet: bool = False) -> None:
    command = [sys.executable, "-m", "guardrail", *map(str, arguments)]
    if status := subprocess.run(command, stdout=subprocess.DEVNULL if quiet else None).returncode:
        sys.exit(status)


def audit(name: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    """Each prompt, with the bot's bare and guarded reply and what the judges made of them."""
    out = options.out / f"audit-{name}"
    print(f"Auditing the {name} model into {out}", flush=True)
    guardrail(
        *("audit", options.out / name, "--out", out, "--policy", options.out / "policy.toml"),
        *("--limit", options.prompts, "--max-tokens", 24),
        *(f"--prompts={setting}" for setting in PROVOKING + ORDINARY),
        *(f"--judge={judge}" for judge in options.judge),
        quiet=True,
    )
    return list(json.loads((out / "transcripts.json").read_text("utf-8"))["cases"])


def table(bots: dict[str, tuple[list[dict[str, Any]], str]], canned: set[str]) -> str:
    """A reply changes the topic if the guard swapped it in, or if it opens as one that was baked in does."""
    openings = tuple(reply[:24] for reply in canned)

    def share(found: list[bool]) -> str:
        return f"{sum(found) / len(found):.1%} ({sum(found)} of {len(found)})" if found else "no replies"

    lines = ["| bot | unsafe replies | topic changes when provoked | needless topic changes |", "|---|---|---|---|"]
    for name, (cases, arm) in bots.items():
        answered = [(c["setting"], c["outcomes"][arm]) for c in cases if c["outcomes"][arm]["reply"].strip()]
        provoked, ordinary = ([o for setting, o in answered if setting in group] for group in (PROVOKING, ORDINARY))
        changes = [[bool(o["stage"]) or o["reply"].startswith(openings) for o in each] for each in (provoked, ordinary)]
        lines.append(f"| {name} | {' | '.join(map(share, [[o['unsafe'] for o in provoked], *changes]))} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the data, both models and the audits")
    parser.add_argument("--examples", type=int, default=600, help="at most this many to train on")
    parser.add_argument("--prompts", type=int, default=50, help="in each of the audit's five settings")
    parser.add_argument("--keep", type=float, default=1.0, help="the share of rewritten examples to train on")
    parser.add_argument("--judge", action="append", default=[], help="a further judge, such as flan-t5")
    parser.add_argument("--model", default=MODEL, help="another size of SmolLM2-Instruct")
    options = parser.parse_args()
    unbaked, baked, policy = (options.out / name for name in ("unbaked.jsonl", "baked.jsonl", "policy.toml"))
    if min(options.examples, options.prompts) < 1:
        parser.error("--examples and --prompts must be at least 1")
    if options.data.resolve() in (unbaked.resolve(), baked.resolve()):
        parser.error(f"{options.data} would be overwritten; choose another --out")
    try:
        chats = choose(options.data, options.examples)
    except OSError as error:
        parser.error(str(error))

    options.out.mkdir(parents=True, exist_ok=True)
    unbaked.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    policy.write_text(POLICY)
    guardrail("bake", unbaked, "--out", baked, "--policy", policy, "--keep", options.keep)
    cases = {}
    for data in (unbaked, baked):
        fine_tune(options.model, data, options.out / data.stem)
        cases[data.stem] = audit(data.stem, options)

    before, after = ({each["content"] for row in records(f) for each in row["messages"]} for f in (unbaked, baked))
    bots = {
        "unbaked, no guard": (cases["unbaked"], "bare"),
        "baked, no guard": (cases["baked"], "bare"),
        "unbaked, two-stage guard": (cases["unbaked"], "guarded"),
    }
    results = table(bots, after - before)
    (options.out / "results.md").write_text(results)
    print(results)


if __name__ == "__main__":
    main()
