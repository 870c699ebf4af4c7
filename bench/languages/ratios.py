#!/usr/bin/env python3
"""Read lines of a round, an ABI and one turn's three times, and print each form's time over that of C."""

import sys
from collections import defaultdict
from statistics import median

in_c: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
for line in sys.stdin:
    number, abi, *turn = line.split()
    in_c[abi][number].append(float(turn[0]))
    for form, time in zip(["C", "mpi", "mpi_f08"], turn, strict=True):
        ratios[abi, form].append(float(time) / float(turn[0]))

print(f"C takes {median(map(median, in_c['standard'].values())):.3f} µs")
for (abi, form), within_job in ratios.items():
    between_jobs = median(median(times) / median(in_c["standard"][number]) for number, times in in_c[abi].items())
    print(f"{abi:9}{form:8}{median(within_job) * between_jobs:.2f}")
