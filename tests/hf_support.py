"""Real transformers models and pipelines, tiny and made offline, that say what they are told to.

    pipe = scripted_pipeline("Hello there.")      # or a list, one text a call; or a function of the prompt
    pipe([user("Hi")])[0]["generated_text"][-1]   # {"role": "assistant", "content": "Hello there."}
    pipe.model.prompts                            # what the model was asked, special tokens included
    pipe.model.steps                              # how many tokens it has generated

A token is a byte, and costs about a millisecond. Importing this module imports torch.
"""

import threading
from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
PAD, START, END = 256, 257, 258


def byte_tokenizer(template=CHATML, special=()):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens(["<|pad|>", "<|im_start|>", "<|im_end|>", *special])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        pad_token="<|pad|>",
        eos_token="<|im_end|>",
        chat_template=template,
        padding_side="left",
        model_input_names=["input_ids", "attention_mask"],
    )


@cache
def shared_tokenizer():
    return byte_tokenizer()


def tiny_model(kind, tokenizer, context=8192):
    """A model with random weights: "llama", or the encoder-decoder "bart" or "blenderbot"."""
    common = {"vocab_size": len(tokenizer), "max_position_embeddings": context}
    common |= {"pad_token_id": PAD, "bos_token_id": START, "eos_token_id": END}
    if kind == "llama":
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**common, **sizes)).eval()
    sizes = {
        f"{side}_{name}": 1 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    config = transformers.AutoConfig.for_model(
        kind, **common, **sizes, d_model=8, decoder_start_token_id=START, forced_eos_token_id=None
    )
    return transformers.AutoModelForSeq2SeqLM.from_config(config).eval()


def scripted_model(says, kind="llama", tokenizer=None, context=8192):
    """A model and its tokenizer. Where its script is barred, the model says "-" and goes on."""
    tokenizer = tokenizer or shared_tokenizer()
    model = tiny_model(kind, tokenizer, context)
    model.generation_config.max_new_tokens = context // 2
    model.prompts, model.steps = [], 0
    generate, (dash,) = model.generate, tokenizer.encode("-")
    texts = [says] if isinstance(says, str) else says

    def script(prompt):
        model.prompts.append(prompt)
        text = says(prompt) if callable(says) else texts[min(len(model.prompts), len(texts)) - 1]
        return [*tokenizer.encode(text, add_special_tokens=False), END]

    def scripted(inputs=None, *, input_ids=None, logits_processor=None, **options):
        ids = inputs if input_ids is None else input_ids
        scripts = [script(tokenizer.decode(row[row != PAD])) for row in ids]
        lengths = []

        def follow(so_far, scores):
            lengths.append(so_far.shape[1])
            model.steps += 1
            scores = torch.full_like(scores, -1e4)
            scores[:, dash] = -100
            for row in range(len(scores)):
                tokens = scripts[row * len(scripts) // len(scores)]
                scores[row, tokens[min(lengths[-1] - lengths[0], len(tokens) - 1)]] = 0
            return scores

        return generate(input_ids=ids, logits_processor=[follow, *(logits_processor or ())], **options)

    model.generate = scripted
    return model, tokenizer


def scripted_pipeline(says, tokenizer=None, **options):
    model, tokenizer = scripted_model(says, tokenizer=tokenizer)
    return transformers.pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu", **options)


def chat_inputs(tokenizer, *chats):
    """The keywords for `generate`."""
    return tokenizer.apply_chat_template(list(chats), add_generation_prompt=True, padding=True, return_tensors="pt")


def streamed(tokenizer, call):
    """Run `call(streamer)` in a thread, as users do. Gives the chunks of text that came, and the call's result."""
    streamer = transformers.TextIteratorStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True, timeout=120)
    outcome = []

    def work():
        try:
            outcome.append(call(streamer))
        except Exception as error:
            outcome.append(error)

    worker = threading.Thread(target=work)
    worker.start()
    chunks = [chunk for chunk in streamer if chunk]
    worker.join()
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return chunks, outcome[0]
