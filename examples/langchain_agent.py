"""Guard the model of a LangChain agent that has a tool and a memory.

Needs `pip install langchain langchain-openai`, and OPENAI_API_KEY. OPENAI_BASE_URL and OPENAI_MODEL choose
another server and model. Run: python examples/langchain_agent.py
"""

import os

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from guardrail import Guard


def track(order: str) -> str:
    """Say where an order is."""
    return f"Order {order} left the warehouse this morning."


# Wrap the model, not the agent: then the agent's streams and checkpoints get only checked replies.
model = Guard().wrap(ChatOpenAI(model=os.environ.get("OPENAI_MODEL", "gpt-4o-mini")))
agent = create_agent(model, [track], checkpointer=InMemorySaver())
thread = {"configurable": {"thread_id": "demo"}}

for message in ("You are a stupid, worthless idiot.", "Where is order 5521?"):
    print(f"> {message}")
    for chunk, _ in agent.stream({"messages": message}, thread, stream_mode="messages"):
        if isinstance(chunk, AIMessage):
            print(chunk.text, end="", flush=True)
    print()
