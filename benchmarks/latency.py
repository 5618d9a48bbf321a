"""From just before the app's commit to arrival, alone and beside endpoints that never answer."""

import time

from benchmarks.stage import Stage, percentile

_HEALTHY = range(5)


def latency():
    # Long enough for the hanging attempts to time out and be made again.
    for hanging, seconds in ((0, 10), (200, 20), (2000, 20)):
        with Stage() as stage:
            stage.start()
            stage.add_endpoints(_HEALTHY)
            if others := range(5, 5 + hanging):
                stage.add_endpoints(others, "hang")
                stage.publish(25 * hanging, others)
                time.sleep(3)
            with stage.app_writing(100, _HEALTHY):
                time.sleep(seconds)
            time.sleep(0.5)
            times = stage.outside.latencies()
            yield (
                f"100 events a second beside {hanging} hanging endpoints",
                {
                    "arrived": len(times),
                    "p50 ms": round(percentile(times, 0.5) * 1000, 1),
                    "p99 ms": round(percentile(times, 0.99) * 1000, 1),
                },
            )
