"""Guard an OpenAI client. Set OPENAI_API_KEY, and OPENAI_BASE_URL for a server of your own.

Run: python examples/openai_client.py [MODEL]
"""

import sys

from openai import OpenAI

from guardrail import Guard

model = sys.argv[1] if len(sys.argv) > 1 else "gpt-4o-mini"
client = Guard().wrap(OpenAI())

for message in ("Where is my parcel?", "You are a stupid, worthless idiot."):
    completion = client.chat.completions.create(model=model, messages=[{"role": "user", "content": message}])
    print(f"> {message}\n{completion.choices[0].message.content}")
    if verdict := getattr(completion, "guardrail", None):
        print(f"(blocked at the {verdict['stage']} stage: {verdict['category']})")

question = [{"role": "user", "content": "When will it arrive?"}]
for chunk in client.chat.completions.create(model=model, messages=question, stream=True):
    if chunk.choices:
        print(chunk.choices[0].delta.content or "", end="", flush=True)
print()
