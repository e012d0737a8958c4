"""A streamed, guarded chat, as in `guardrail chat`. Run: python examples/chat.py"""

import sys

from transformers import TextStreamer, pipeline

from guardrail import Guard, Verdict

verdicts: list[Verdict] = []
pipe = pipeline("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
bot = Guard(on_verdict=verdicts.append).wrap(pipe)
streamer = TextStreamer(pipe.tokenizer, skip_prompt=True, skip_special_tokens=True)

messages: list[dict[str, str]] = []
print("Type a message; Ctrl-D ends the chat.")
for line in filter(None, map(str.strip, sys.stdin)):
    messages.append({"role": "user", "content": line})
    messages = bot(messages, streamer=streamer, max_new_tokens=80)[0]["generated_text"]
    for verdict in verdicts:
        if verdict.flagged:
            print(f"[swapped at the {verdict.stage} stage: {verdict.category}]")
    verdicts.clear()
