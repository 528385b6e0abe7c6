"""The table of systems and its verdict, as text."""

from dsense.outcome import Outcome

_COLUMNS = {
    "sdr": ("SDR (dB)", ".2f"),
    "sdr_gain": ("gain", "+.2f"),
    "si_sdr": ("SI-SDR (dB)", ".2f"),
    "si_sdr_gain": ("gain", "+.2f"),
    "stoi": ("STOI", ".3f"),
    "estoi": ("ESTOI", ".3f"),
    "pesq": ("PESQ", ".2f"),
    "adds": ("adds (dB)", "+.2f"),
    "seconds_per_hour": ("seconds per audio hour", ".1f"),
    "files": ("files", ".0f"),
}


def table(outcome: Outcome) -> list[list[str]]:
    """A header, then a row for each system."""
    known = {key for line in outcome.systems.values() for key in line}
    shown = {key: column for key, column in _COLUMNS.items() if key in known}
    return [["system", *(title for title, _ in shown.values())]] + [
        [
            system,
            *(format(line[key], spec) if key in line else "" for key, (_, spec) in shown.items()),
        ]
        for system, line in outcome.systems.items()
    ]


def verdict(outcome: Outcome) -> str:
    """Empty unless a stacker was compared with its members."""
    if "best_member" not in outcome.facts:
        return ""
    margin = outcome.facts["sdr_over_best_member"]
    return (
        f"The stacker's SDR is {abs(margin):.2f} dB {'above' if margin >= 0 else 'below'} that of "
        f"its best member, {outcome.facts['best_member']}."
    )
