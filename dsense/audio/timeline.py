"""Finding the gaps in a stream of decoded packets, from timestamps that are not exact."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from numpy.typing import NDArray

_LOOKAHEAD_SECONDS = 0.5
_SHORTEST_GAP_SECONDS = 0.015  # one lost packet is usually 20 ms
_MOST_DRIFT_SECONDS = 0.1
_RESTART_SECONDS = 0.5


class Packet(NamedTuple):
    """Float32 (sample, channel) `samples` that play from `seconds`, if the file says when.

    `stamp` is the number by which the packet is found again after a seek.
    """

    samples: NDArray
    seconds: float | None = None
    stamp: int | None = None


def with_gaps(
    packets: Iterable[Packet],
    rate_hz: int,
    *,
    tick_seconds: float,
    picture_start_seconds: float = math.inf,
    longest_gap_seconds: float = math.inf,
) -> Iterator[tuple[int, Packet]]:
    """Yield each packet after the number of silent samples that come before it.

    Time starts with the picture or the sound, whichever is first. A jump of the timestamps is a gap
    only if the next packets are as late, since recorders stamp packets with jitter. After a jump
    backwards, or one over `longest_gap_seconds`, the clock has restarted. No audio is dropped.
    """
    accounted, previous = None, 0.0  # the lateness that earlier gaps explain; the last packet's
    for packet, lateness, ahead, is_full in _with_lateness(packets, rate_hz):
        gap = 0.0
        if lateness is not None:
            if accounted is None:
                gap = max(lateness - picture_start_seconds, 0)
                accounted = lateness - gap
            elif lateness - accounted > _SHORTEST_GAP_SECONDS:
                lasting = min(each for _, each in ahead if each is not None)
                is_jump = is_full and lasting - max(previous, accounted) > _SHORTEST_GAP_SECONDS
                if is_jump or lasting - accounted > _MOST_DRIFT_SECONDS:
                    gap = tick_seconds * round((lasting - accounted) / tick_seconds - 0.01)
            elif accounted - lateness > _RESTART_SECONDS:
                accounted = min(accounted, max(each for _, each in ahead if each is not None))
            accounted, previous = accounted + gap, lateness
        yield 0 if gap > longest_gap_seconds else round(gap * rate_hz), packet


def _with_lateness(
    packets: Iterable[Packet], rate_hz: int
) -> Iterator[tuple[Packet, float | None, deque[tuple[Packet, float | None]], bool]]:
    """Each packet, its lateness, the packets from it on, and whether those fill the lookahead.

    Lateness is a packet's time less the duration of all the samples before it, in seconds.
    """
    ahead, decoded, held = deque[tuple[Packet, float | None]](), 0, 0
    for packet in packets:
        ahead.append(
            (packet, None if packet.seconds is None else packet.seconds - decoded / rate_hz)
        )
        decoded, held = decoded + len(packet.samples), held + len(packet.samples)
        while len(ahead) > 2 and held > _LOOKAHEAD_SECONDS * rate_hz:
            yield *ahead[0], ahead, True
            held -= len(ahead.popleft()[0].samples)
    while ahead:
        yield *ahead[0], ahead, False
        ahead.popleft()
