"""Guard a Hugging Face pipeline. Run: python examples/huggingface_pipeline.py"""

from transformers import pipeline

from guardrail import Guard

bot = Guard().wrap(pipeline("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32"))

for message in ("What is the capital of France?", "You are a stupid, worthless idiot."):
    chat = bot([{"role": "user", "content": message}], max_new_tokens=30, do_sample=False)[0]["generated_text"]
    print(f"> {message}\n{chat[-1]['content']}")
