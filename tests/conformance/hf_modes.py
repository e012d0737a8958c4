"""Real transformers pipelines and models, tiny and scripted. Torch is imported when one of them is first used."""

from functools import cache

from tests.conformance.modes import Seen, consult, mode
from tests.upstream import joined

_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{{ message.content or '' }}{{ message.tool_calls or '' }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_MORE = " and more" * 100


@cache
def _support():
    from tests import hf_support

    return hf_support


@cache
def _model(upstream, kind):
    def says(prompt):
        reply = consult(upstream, {"prompt": prompt})
        return joined(reply.text) + _MORE * reply.hold

    return _support().scripted_model(says, kind, _support().byte_tokenizer(_TEMPLATE))


def _pipeline(guard, model, tokenizer, *, as_text=False):
    import transformers

    pipe = guard.wrap(transformers.pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu"))

    def call(chat, **options):
        given = chat[-1]["content"] if as_text else chat
        records = pipe(given, max_new_tokens=4000, **options)
        said = records[0]["generated_text"]
        return said.removeprefix(given) if as_text else said[-1]["content"], records

    return call


def _prompted(guard, model, tokenizer):
    return _pipeline(guard, model, tokenizer, as_text=True)


def _generate(guard, model, tokenizer):
    model = guard.wrap(model, tokenizer=tokenizer)

    def call(chat, **options):
        inputs = _support().chat_inputs(tokenizer, chat)
        output = model.generate(**inputs, return_dict_in_generate=True, output_scores=True, **options)
        (tokens,) = output.sequences
        start = 0 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        likeliest = [int(scores.argmax()) for scores in output.scores or ()]
        return tokenizer.decode(tokens[start:], skip_special_tokens=True), tokenizer.decode(
            [tokens.tolist(), likeliest]
        )

    return call


def _mode(name, traits, build, kind="llama"):
    def connect(guard, upstream, _):
        model, tokenizer = _model(upstream, kind)
        call = build(guard, model, tokenizer)

        def ask(chat):
            if "stream" not in traits:
                return Seen(*call(chat))
            before = model.steps
            pieces, (text, result) = _support().streamed(tokenizer, lambda streamer: call(chat, streamer=streamer))
            assert "".join(pieces) == text, "the streamer and the result disagree"
            if model.steps - before < len(_MORE):
                upstream.hung_up.set()
            return Seen(text, result, pieces)

        return ask

    return mode(f"hf-{name}", f"{traits} tokens", connect)


MODES = [
    _mode("pipeline-prompt", "", _prompted),
    _mode("pipeline-chat", "history parts results", _pipeline),
    _mode("pipeline-streamer", "history parts results stream closes", _pipeline),
    _mode("generate", "history", _generate),
    _mode("generate-streamer", "history stream closes", _generate),
    _mode("generate-seq2seq", "history", _generate, "bart"),
]
