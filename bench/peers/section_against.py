"""The checkout beside another commit: the same calls on the same memory, in turns."""

import statistics
from functools import partial

import builds
import data
import native
import output
import timing
from builds import Build
from calls import Call
from settings import Settings

# A row runs until the top of its interval is this near the bottom, or its seconds are up.
WANTED_SPREAD = 0.03
ROW_SECONDS = 12
MIN_ROUNDS = 24


def _checked_output(build: Build, call: Call) -> bytes:
    data.bits(call.out)[...] = ~data.bits(call.out).dtype.type(0)  # NaN: no old output can pass
    build.attend(call.descriptor())
    call.check(build.name)
    return call.out.tobytes()


def print_row(row: str, kind: str, theirs: Build, ours: Build, effort: float) -> None:
    call = Call(native.suite()[row], kind)
    is_equal = _checked_output(theirs, call) == _checked_output(ours, call)
    samplers = {
        build: partial(timing.sample, build.attend, call.descriptors()) for build in (theirs, ours)
    }

    def is_narrow(samples: dict[Build, list[float]]) -> bool:
        speed = native.paired_ratio(samples[theirs], samples[ours])
        return bool(speed.high <= speed.low * (1 + WANTED_SPREAD / effort**0.5))

    rounds = max(native.MIN_ROUNDS, round(MIN_ROUNDS * effort))
    samples = timing.interleave(samplers, ROW_SECONDS * effort, rounds, is_narrow)
    output.row(
        *(row, kind),
        *(f"{statistics.median(seconds) * 1e3:.4g}" for seconds in samples.values()),
        *output.ratio_cells(native.paired_ratio(samples[theirs], samples[ours])),
        "equal" if is_equal else "differ",
    )


def run(commit: str, settings: Settings) -> None:
    theirs = Build(commit[:7], builds.library_of(commit))
    ours = Build("the checkout", native.BUILD / builds.LIBRARY)
    print(f"{ours.info.cpu.decode()}: {theirs}; {ours}.")
    output.heading(
        f"The checkout's speed over that of {theirs.name}",
        *("Row", "Type", f"{theirs.name} ms", "Checkout ms", "Speed", "99% interval", "Bits"),
    )
    for row in filter(settings.wants, native.suite()):
        for kind in settings.types or native.SUITE_TYPES:
            print_row(row, kind, theirs, ours, settings.effort)
