"""The end of a run that a call did not wait for."""

from typing import TypedDict

from hubd.api import answers
from hubd.api.fields import Duration
from hubd.api.reply import Reply
from hubd.api.routes import Routes
from hubd.api.runs import DEFAULT_WAIT, outcome_answer
from hubd.api.visit import Visit
from hubd.runtime.results import result_of

route = Routes()


class Waiting(TypedDict, total=False):
    wait: Duration


@route(
    "GET /v1/runs/{run}/result",
    "Wait for a run's end, and give what a call gives",
    scope=("read", "call", "operate"),
    query=Waiting,
    answer=answers.Called,
    statuses={200: "Completed", 202: "Unfinished", 424: "Failed or cancelled"},
)
async def result(visit: Visit) -> Reply:
    wait = visit.query.get("wait", DEFAULT_WAIT)
    project, outcome = await result_of(visit.services, visit.names["run"], wait)
    await visit.check_token()
    return await outcome_answer(visit.services, project, outcome)
