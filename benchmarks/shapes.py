"""The cost of an attempt under workloads of many shapes."""

from contextlib import nullcontext

from benchmarks.stage import Stage

_FILTER = {"data.task.priority": ["HIGH", "URGENT"]}
SHAPES = {
    "20 endpoints, 1 KB": {},
    "one endpoint": {"endpoints": 1},
    "10,000 endpoints": {"endpoints": 10_000, "attempts": 100_000},
    "one event to 50 endpoints": {"endpoints": 100, "each_workspace": 50},
    "200 B": {"size": 200},
    "20 KB": {"size": 20_000, "attempts": 10_000},
    "1 MB": {"size": 850_000, "attempts": 500},
    "name server takes 20 ms": {"dns_delay": 0.02},
    "standard-ed25519": {"profile": "standard-ed25519"},
    "eel": {"profile": "eel"},
    "planely": {"profile": "planely"},
    "ai-tasker": {"profile": "ai-tasker"},
    "filters": {"filter": _FILTER},
    "ordered": {"ordered": True},
    "a rate that is never reached": {"ratePerMinute": 1_000_000},
    "half of all attempts fail": {"behaviour": "half"},
    "the app commits 1,000 times a second": {"app_writes": 1000},
}


def measure(
    endpoints=20, each_workspace=1, size=1000, attempts=40_000, dns_delay=0, app_writes=0, **fields
):
    with Stage(dns_delay) as stage:
        stage.start()
        stage.add_endpoints(range(endpoints), each_workspace=each_workspace, **fields)
        stage.stop()
        workspaces = range(endpoints // each_workspace)
        stage.publish(attempts // each_workspace, workspaces, size)
        with stage.app_writing(app_writes, workspaces) if app_writes else nullcontext():
            return stage.drain(attempts)


def shapes(only=""):
    for name, shape in SHAPES.items():
        if only in name:
            yield name, measure(**shape)
