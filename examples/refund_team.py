"""A small LangGraph team that fails, and the function that lets Misstep replay it. Its model is scripted.

    python examples/refund_team.py refund.json
    misstep attribute refund.json -m replay --replay examples.refund_team:replay \
        -o replay_fixes='{"1": "Please look up order 7, with its shipping.", "2": "Order 7: price 80, shipping 5."}'

Step 2 misreads the price, so repairing it saves the run. Step 1 is a decoy: its repair changes nothing.
"""

import json
import re
import sys
from pathlib import Path

from langchain_core.language_models.chat_models import SimpleChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, messages_to_dict
from langgraph.graph import END, START, MessagesState, StateGraph

TASK = "Refund order 7 in full. The order book says: price 80, shipping 5."
TEAM = ["planner", "clerk", "accountant", "writer"]


class ScriptedModel(SimpleChatModel):
    """Stands in for a real model. It reads the conversation, so a repaired message changes what follows."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _call(self, messages, *_, **__) -> str:
        amounts = [int(number) for number in re.findall(r"(?:price|shipping|is) (\d+)", messages[-1].content)]
        return {
            "planner": "Look up order 7.",
            "clerk": "Order 7: price 30, shipping 5.",
            "accountant": f"The refund is {sum(amounts)}.",
            "writer": f"Dear customer, we have refunded {sum(amounts)} euros.",
        }[messages[0].content]


def speaker(name: str):
    def speak(state: MessagesState) -> dict:
        reply = ScriptedModel().invoke([SystemMessage(name), *state["messages"]])
        return {"messages": [AIMessage(reply.content, name=name)]}

    return speak


def whose_turn(state: MessagesState) -> str:
    turns = len(state["messages"]) - 1
    return TEAM[turns] if turns < len(TEAM) else END


def run_team(messages: list) -> list:
    """The graph picks up wherever the messages leave off."""
    graph = StateGraph(MessagesState)
    for name in TEAM:
        graph.add_node(name, speaker(name))
    for node in (START, *TEAM):
        graph.add_conditional_edges(node, whose_turn)
    return graph.compile().invoke({"messages": messages})["messages"]


def replay(trajectory, step: int, message: str) -> tuple[bool, list]:
    """Run again from `step`, with `message` in place of what it said. Return success, and the new log."""
    said = [message if earlier.index == step else earlier.text for earlier in trajectory.steps[: step + 1]]
    history = [HumanMessage(said[0]), *(AIMessage(text, name=name) for name, text in zip(TEAM, said[1:], strict=False))]
    messages = run_team(history)
    return "85 euros" in messages[-1].content, messages


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(messages_to_dict(run_team([HumanMessage(TASK)]))), "utf-8")
