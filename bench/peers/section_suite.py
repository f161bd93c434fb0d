"""The suite against the peers, and against the machine's limit."""

import statistics
from collections import defaultdict
from contextlib import ExitStack, closing

import native
from calls import Call
from peer import Peer
from settings import Settings

from lowtri.compare._table import Table, milliseconds
from lowtri.compare._timing import MIN_ROUNDS, Sampler, interleave, paired_ratio


class Row:
    """Each peer takes turns with lowtri and the probes, whose samples are pooled."""

    def __init__(self, name: str, kind: str, settings: Settings, notes: list[str]) -> None:
        self._name, self._settings, self._notes = name, settings, notes
        self._call = Call(native.suite()[name], kind)
        self._pooled: dict[str, list[float]] = defaultdict(list)

    def _time(self, seconds: float, **others: Sampler) -> dict[str, list[float]]:
        samplers = {**self._call.probes(), "lowtri": self._call.sample, **others}
        effort = self._settings.effort
        samples = interleave(samplers, seconds * effort, max(1, round(MIN_ROUNDS * effort)))
        for name, values in samples.items():
            self._pooled[name] += values
        return samples

    def _against(self, peer: Peer) -> str:
        call = self._call
        if call.kind not in peer.types:
            return "no such type"
        if call.shape.latent_width:
            return "not compared"
        choice = peer.choose(call)
        where = f"{peer.name}, {self._name}, {call.kind}"
        self._notes += [f"{where}: {failure}" for failure in choice.failures]
        if self._settings.verbose:
            self._notes.append(f"{where}: tried {', '.join(choice.tried)}")
        if not choice.form:
            return "failed" if choice.failures else "no such input"

        samples = self._time(0.4, peer=peer.sample)
        ratio = paired_ratio(samples["peer"], samples["lowtri"])
        remarks = [choice.form, choice.remark]
        if choice.error > 2 * call.error_bound:
            remarks.append(f"coarser: {choice.error:.0e}")
        return ", ".join([str(ratio), *filter(None, remarks)])

    def print(self, table: Table, peers: list[Peer]) -> None:
        cells = [self._against(peer) for peer in peers]
        if not self._pooled:
            self._time(1.5)
        seconds = statistics.median(self._pooled["lowtri"])
        share, limit = self._call.share(seconds, self._pooled)
        own = milliseconds(seconds), f"{share:.0%} of {limit}"
        table.row(self._name, self._call.kind, *own, *cells)


def run(settings: Settings) -> None:
    rows = [row for row in native.suite() if settings.wants(row)]
    if not rows:
        return
    notes: list[str] = []
    with ExitStack() as stack:
        peers = [stack.enter_context(closing(Peer(name))) for name in settings.peers]
        table = Table(
            "The suite: lowtri's time, and how many times as long each peer's best form takes",
            *("Row", "Type", "ms", "Share of the limit"),
            *(f"{peer.name} {peer.version}" for peer in peers),
        )
        for row in rows:
            for kind in settings.types or native.SUITE_TYPES:
                Row(row, kind, settings, notes).print(table, peers)
    if notes:
        print("", *(f"- {note}" for note in notes), sep="\n")
