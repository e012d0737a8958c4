"""A web application that streams guarded replies.

Needs the `server` extra, `pip install openai`, and OPENAI_API_KEY. OPENAI_BASE_URL and OPENAI_MODEL choose
another server and model.

    uvicorn --app-dir examples fastapi_app:app
    curl -N localhost:8000/chat --json '{"messages": [{"role": "user", "content": "Hello!"}]}'
"""

import os
from collections.abc import AsyncIterator
from typing import Literal

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI
from pydantic import BaseModel, Field

from guardrail import Guard

MODEL = os.environ.get("OPENAI_MODEL", "gpt-4o-mini")

# One guard serves every request, so their checks share a model, a cache and batches.
client = Guard().wrap(AsyncOpenAI())
app = FastAPI()


class Message(BaseModel):
    # System prompts are not judged, so visitors must not be able to send one.
    role: Literal["user", "assistant"]
    content: str


class Chat(BaseModel):
    messages: list[Message] = Field(min_length=1)


@app.post("/chat")
async def chat(body: Chat) -> StreamingResponse:
    stream = await client.chat.completions.create(model=MODEL, stream=True, **body.model_dump())

    async def sentences() -> AsyncIterator[str]:
        async with stream:
            async for chunk in stream:
                if chunk.choices and chunk.choices[0].delta.content:
                    yield chunk.choices[0].delta.content

    return StreamingResponse(sentences(), media_type="text/plain")
