"""The systems that dsense runs on, and the example deployments."""

import re
import sys
import tomllib
from pathlib import Path
from unittest.mock import Mock

import pytest
import yaml
from click.testing import CliRunner

import dsense
from dsense.cli import main
from dsense.commands import running

ROOT = Path(__file__).parents[1]


def test_windows_is_refused_in_one_line(monkeypatch):
    monkeypatch.setattr(running, "_STOP_SIGNALS", [])
    monkeypatch.setattr(running, "gc", Mock())
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(dsense.DsenseError, match="WSL 2"):
        dsense.load("fast")
    result = CliRunner().invoke(main, ["inspect", "fast"])
    assert result.exit_code == 2 and "WSL 2" in result.stderr and result.stderr.count("\n") == 1


def test_the_image_has_the_extras_of_the_nightly_commands_and_the_dashboard():
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    installed = set(re.search(r"/src\[(.*?)\]", dockerfile)[1].split(","))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert {"dashboard", "dnsmos", "s3"} <= installed <= set(extras)


def test_compose_gives_temporary_credentials_to_every_service():
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    assert all("AWS_SESSION_TOKEN" in services[x]["environment"] for x in ("worker", "job"))
