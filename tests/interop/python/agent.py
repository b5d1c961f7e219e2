"""A LangGraph application: `agent.py fill|read|resume DATABASE` prints what it sees as JSON."""

import json
import operator
import sys
from itertools import islice
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, StateSnapshot, interrupt

TURNS = 12
KEPT = 10


class Chat(TypedDict):
    said: Annotated[list[str], operator.add]
    # Written once, so that the newest checkpoint shares it with the oldest.
    profile: dict


class Notes(TypedDict):
    notes: Annotated[list[str], operator.add]


def extend(value, batches):
    return [*(value or []), *(item for batch in batches for item in batch)]


class DeltaChat(TypedDict):
    said: Annotated[list[str], DeltaChannel(extend)]


def graph_of(state, checkpointer=None, **nodes):
    """A graph that runs all its nodes at once."""
    builder = StateGraph(state)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile(checkpointer=checkpointer)


def applications(saver):
    """The graph of each thread."""

    def ask(state):
        return {"notes": [interrupt("sure?") if state["notes"] == ["wait"] else "fine"]}

    approval = graph_of(Notes, ask=ask)
    memory = graph_of(Notes, checkpointer=True, note=lambda _: {"notes": ["seen"]})

    def approve(state):
        return {"said": approval.invoke({"notes": state["said"][-1:]})["notes"][-1:]}

    def recall(_):
        return {"said": [f"{len(memory.invoke({'notes': []})['notes'])} so far"]}

    chat = graph_of(Chat, saver, approve=approve, recall=recall)
    delta = graph_of(DeltaChat, saver, echo=lambda _: {"said": ["echo"]})
    return {"long": chat, "short": chat, "waiting": chat, "forked": chat, "delta": delta}


def fill(graph, thread, config):
    graph.invoke({"said": ["hello"], "profile": {"name": thread}}, config)
    first = graph.get_state(config).config
    for turn in range(0 if thread == "short" else TURNS):
        graph.invoke({"said": [f"turn {turn}"]}, config)
    if thread == "waiting":
        graph.invoke({"said": ["wait"]}, config)
    if thread == "forked":
        graph.update_state(first, {"said": ["what if"]}, as_node="recall")


def describe(state):
    def task_of(task):
        inner = describe(task.state) if isinstance(task.state, StateSnapshot) else None
        return [task.name, task.result, [asked.value for asked in task.interrupts], inner]

    return {"values": state.values, "next": state.next, "tasks": [task_of(t) for t in state.tasks]}


def read(graph, _, config):
    history = islice(graph.get_state_history(config), KEPT)
    return [describe(state) for state in [graph.get_state(config, subgraphs=True), *history]]


def resume(graph, thread, config):
    return graph.invoke(
        Command(resume="yes") if thread == "waiting" else {"said": ["more"]}, config
    )


def main(verb, database):
    act = {"fill": fill, "read": read, "resume": resume}[verb]
    with (PostgresSaver if "://" in database else SqliteSaver).from_conn_string(database) as saver:
        saver.setup()
        seen = {
            thread: act(graph, thread, {"configurable": {"thread_id": thread}})
            for thread, graph in applications(saver).items()
        }
    json.dump(seen, sys.stdout)


main(*sys.argv[1:])
