"""An approval that outlives its process.

Set GATEWAY_MODEL and its provider's key, then:

    python approvals.py "Refund order 7"    # stops at the call, and exits
    python approvals.py yes                 # or no; any time later
"""

import asyncio
import os
import sys
from typing import Literal

from gateway import Agent, AgentController, Event, Mode, Storage

DECISIONS: dict[str, Literal["approve", "decline"]] = {"yes": "approve", "no": "decline"}


def refund(order: int) -> str:
    """Refund an order in full."""
    print(f"Refunding order {order}")
    return "Refunded."


def show(event: Event) -> None:
    if event.type == "tool_approval_required":
        print(f"Waiting for approval: {event.tool_name} {event.args}")
    elif event.type == "message_end" and event.message.text:
        print(event.message.text)
    elif event.type == "error":
        print(event.error, file=sys.stderr)


async def main(text: str) -> None:
    agent = Agent(id="support", model=os.environ["GATEWAY_MODEL"], tools=[refund])
    modes, storage = [Mode(id="help")], Storage("support.db")
    async with AgentController(id="support", agent=agent, modes=modes, storage=storage) as desk:
        session = await desk.create_session()
        session.subscribe(show)
        if decision := DECISIONS.get(text):
            for call in session.pending:
                await session.respond_to_tool_approval(call.tool_call_id, decision)
        else:
            await session.send_message(text)
        await session.wait_idle()


asyncio.run(main(" ".join(sys.argv[1:])))
