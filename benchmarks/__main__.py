"""python -m benchmarks [NAME[=ARGUMENT] ...], such as: latency shapes=eel endurance=2"""

import sys

from benchmarks.footprint import endurance, insert, intake
from benchmarks.latency import latency
from benchmarks.scale import scale
from benchmarks.shapes import shapes

BENCHMARKS = {each.__name__: each for each in (shapes, latency, insert, intake, scale, endurance)}

for choice in sys.argv[1:] or BENCHMARKS:
    name, *arguments = choice.split("=", 1)
    if name not in BENCHMARKS:
        sys.exit(f"{__doc__}\nThe names are: {', '.join(BENCHMARKS)}")
    print(f"\n{name}")
    for case, figures in BENCHMARKS[name](*arguments):
        shown = ", ".join(f"{label} {value:,}" for label, value in figures.items())
        print(f"  {case:<52} {shown}", flush=True)
