"""Per-recording scores, and their means over a corpus."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dsense.scores.distortion import METRICS
from dsense.scores.perceptual import PERCEPTUAL

NOISY, AVERAGE, STACKER, ORACLE = "noisy", "average", "stacker", "oracle"
RATIO_ORACLE = "ratio-oracle"


@dataclass(frozen=True)
class Score:
    """One system on one recording. `missing` says why it lacks some `metrics`, or all."""

    system: str
    id: str
    metrics: Mapping[str, float] = field(default_factory=dict)
    missing: str = ""


def metrics_in(scores: Sequence[Score]) -> list[str]:
    found = {metric for score in scores for metric in score.metrics}
    return [*METRICS, *(metric for metric in PERCEPTUAL if metric in found)]


def summarise(scores: Sequence[Score], systems: Sequence[str]) -> dict[str, dict[str, float]]:
    """Each system's file count, mean metrics and, if the input is a system, mean gains over it.

    Means are over the recordings that every system has a score for, so that failing on a hard
    file is no advantage. A system with no score at all is left out.
    """
    scored: dict[str, dict[str, Mapping[str, float]]] = defaultdict(dict)
    for score in scores:
        if score.metrics:
            scored[score.system][score.id] = score.metrics
    common = sorted(set.intersection(*map(set, scored.values()))) if scored else []
    having = {
        metric: [id for id in common if all(metric in each[id] for each in scored.values())]
        for metric in metrics_in(scores)
    }
    means = {
        system: {
            metric: statistics.fmean(scored[system][id][metric] for id in ids)
            for metric, ids in having.items()
            if ids
        }
        for system in systems
        if system in scored and common
    }
    summary = {}
    for system, mean in means.items():
        line: dict[str, float] = {"files": len(common)}
        for metric in mean:
            line[metric] = mean[metric]
            if NOISY in means:
                line[f"{metric}_gain"] = mean[metric] - means[NOISY][metric]
        summary[system] = line
    return summary


def margin(
    systems: Mapping[str, Mapping[str, float]], members: Collection[str]
) -> dict[str, object]:
    """The member with the highest SDR and the stacker's lead over it, if there are any scores."""
    if STACKER not in systems or not members:
        return {}
    best = max(members, key=lambda name: systems[name]["sdr"])
    lead = systems[STACKER]["sdr"] - systems[best]["sdr"]
    return {"best_member": best, "sdr_over_best_member": round(lead, 3)}
