"""Kill the daemon again and again under load, then check what arrived."""

import argparse
import signal
import sys

import uvloop

from tests.soak.trial import run_trial

parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
parser.add_argument("--kills", type=int, default=200, help="how often to stop it (default: 200)")
parser.add_argument("--seed", type=int, default=1, help="for the apps, receivers and kills")
parser.add_argument("--sigterm", action="store_true", help="stop it cleanly, not with SIGKILL")
options = parser.parse_args()

how = signal.SIGTERM if options.sigterm else signal.SIGKILL
report = uvloop.run(run_trial(options.kills, options.seed, how))
print(report)
sys.exit(bool(report.faults))
