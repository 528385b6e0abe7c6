"""What someone who watches a job sees."""

import os
import re
import signal
import socket
import urllib.request

import psutil
import pytest
from helpers import wait_until

import dsense
from dsense.cluster.cluster import Cluster, noting_lost_workers


def weigh_file(number):
    return number


@pytest.mark.slow
def test_the_dashboard_is_on_loopback_and_names_the_work_and_a_lost_worker_is_counted(capsys):
    pytest.importorskip("bokeh")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with noting_lost_workers() as lost, Cluster(workers=1, dashboard=port) as cluster:
        assert dict(cluster.map_items("", weigh_file, [1, 2])) == {1: 1, 2: 2}
        list(cluster.map_items("Generation 2: weighing", weigh_file, [1]))
        names = cluster.client.cluster.scheduler.task_prefixes
        assert names.keys() == {"weigh_file", "generation_2_weighing"}
        with direct.open(f"http://127.0.0.1:{port}/status") as page:
            assert b"bokeh" in page.read()
        listening = (x.laddr for x in psutil.Process().net_connections() if x.status == "LISTEN")
        assert {each.ip for each in listening if each.port == port} == {"127.0.0.1"}

        [(address, pid)] = cluster.client.run(os.getpid).items()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: set(cluster.client.nthreads()) - {address})
    assert lost == {address}
    stamp = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d\d:\d\d"
    line = rf"^{stamp} The dashboard is at http://127.0.0.1:{port}/status$"
    assert re.search(line, capsys.readouterr().err, re.MULTILINE)


@pytest.mark.parametrize("options", [{"dashboard": 70_000}, {"dashboard": 0, "cluster": "slurm"}])
def test_a_dashboard_that_cannot_be_served_is_refused(options):
    with pytest.raises(dsense.DsenseError, match="for a local cluster"):
        Cluster(**options)
