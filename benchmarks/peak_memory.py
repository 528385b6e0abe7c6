"""Run a dsense command and report each process's peak resident memory (Linux).

python benchmarks/peak_memory.py run ensemble-2013 OUT --train ... --test ...
"""

import re
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def high_water_bytes(pid: int) -> int:
    """The kernel's own record, which misses no peak between two samples."""
    found = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def main() -> int:
    started = time.monotonic()
    driver = psutil.Popen([sys.executable, "-m", "dsense", *sys.argv[1:]])
    peaks: dict[int, int] = {}
    while driver.poll() is None:
        with suppress(psutil.Error, OSError):
            for process in [driver, *driver.children(recursive=True)]:
                peaks[process.pid] = max(peaks.get(process.pid, 0), high_water_bytes(process.pid))
        time.sleep(0.5)
    print(f"wall time: {time.monotonic() - started:.0f} s")
    print(f"driver peak: {peaks.pop(driver.pid) / 1e9:.2f} GB")
    print(f"largest worker peak: {max(peaks.values(), default=0) / 1e9:.2f} GB")
    return driver.returncode


if __name__ == "__main__":
    sys.exit(main())
