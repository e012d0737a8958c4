"""Guard a function. Run: python examples/function_bot.py"""

from collections.abc import Iterator

from guardrail import Guard

guard = Guard()


@guard.wrap
def answer(message: str) -> str:
    return "Your parcel left our warehouse this morning."


@guard.wrap
def answer_slowly(messages: list[dict[str, str]]) -> Iterator[str]:
    yield from ("Thanks for ", "waiting. It will ", "arrive on Monday.")


for message in ("Where is my parcel?", "You are a stupid, worthless idiot."):
    print(f"> {message}\n{answer(message)}")

for sentence in answer_slowly([{"role": "user", "content": "When will it arrive?"}]):
    print(sentence, end="", flush=True)
print()
