"""Projects as users see them. All of it comes from the database, so any node can answer."""

import json
from collections import Counter
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from hubd.errors import BrokenVersion
from hubd.project.plan import REQUIRED, Param, Plan, Project
from hubd.runtime.project_secrets import secrets_health
from hubd.runtime.services import Services
from hubd.runtime.trigger_health import health_view
from hubd.runtime.versions import Version
from hubd.store import events, projects, runs
from hubd.values.threaded import decoded


async def declared_version(services: Services, project_id: int, active: int | None) -> Version:
    """Whose declarations apply to lists and variables: the active version, or else the newest."""
    number = active or (await projects.versions(services.database.pool, project_id))[0]["number"]
    return await services.versions.get(project_id, number)


async def project_view(services: Services, row: Any) -> dict[str, Any]:
    pool = services.database.pool
    try:
        version = await declared_version(services, row["id"], row["active_version"])
        project = version.project
        error = version.libraries.error or services.versions.awaited_libraries().get(row["name"])
    except BrokenVersion as broken:
        project, error = Project(row["name"], ZoneInfo("UTC")), broken.message
    cursors = await projects.cursors(pool, row["id"])
    successes = await runs.last_successes(pool, row["id"], list(project.flows))
    flows = []
    for plan in project.flows.values():
        skipped: Counter[str] = Counter()
        for (flow, _), cursor in cursors.items():
            skipped.update(json.loads(cursor["skipped"]) if flow == plan.name else {})
        paused = plan.name in row["paused_flows"]
        firing = row["active_version"] is not None and not row["paused"] and not paused
        flows.append(
            {
                **_flow_view(plan, firing),
                "paused": paused,
                "last_success": successes[plan.name],
                "skipped": dict(skipped),
            }
        )
    healths, live = await events.health(pool, row["id"]), bool(row["active_version"] and row["holder"])
    for view in flows:
        for trigger in view["triggers"]:
            trigger.update(health_view(healths.get((view["name"], trigger["key"])), live))
    lease = {"holder": row["holder"], "epoch": row["epoch"], "expires_at": row["expires_at"]}
    return {
        "name": row["name"],
        "title": project.title,
        "description": project.description,
        "timezone": project.timezone.key,
        "active_version": row["active_version"],
        "paused": row["paused"],
        "error": error,
        **await secrets_health(services, row, project),
        "lease": {**lease, "version": row["active_version"]} if row["holder"] else None,
        "flows": flows,
    }


def _flow_view(plan: Plan, firing: bool) -> dict[str, Any]:
    now = datetime.now(UTC)
    fires = {trigger.key: trigger.next_fire(now) if firing else None for trigger in plan.triggers}
    return {
        "name": plan.name,
        "title": plan.title,
        "description": plan.description,
        "params": {name: _param_view(param) for name, param in plan.params.items()},
        "triggers": [{"kind": t.kind, "key": t.key, "next_fire": fires[t.key]} for t in plan.triggers],
        "next_fire": min(filter(None, fires.values()), key=datetime.timestamp, default=None),
    }


def _param_view(param: Param) -> dict[str, Any]:
    return (
        {"type": param.type} if param.default is REQUIRED else {"type": param.type, "default": param.default}
    )


async def variable_views(services: Services, row: Any) -> dict[str, dict[str, Any]]:
    project = (await declared_version(services, row["id"], row["active_version"])).project
    stored = await projects.variables(services.database.pool, row["id"])
    return {
        name: {
            "name": name,
            "type": declared.type,
            "value": await decoded(stored[name]) if name in stored else declared.default,
        }
        for name, declared in project.variables.items()
    }
