"""Every name, parameter, command, flag, stat and JSON field of each release is still there."""

import json

import pytest

from tests.compatibility import surface


@pytest.fixture
def released(release):
    return json.loads((release / "surface.json").read_text())


def test_exported_names_keep_their_parameters(released):
    assert surface.differences(released["python"], surface.python_names()) == []


def test_commands_keep_their_arguments_and_flags(released):
    assert surface.differences(released["commands"], surface.commands()) == []


def test_results_keep_their_stats(released):
    assert surface.differences(released["stats"], surface.stats()) == []


def test_json_and_metrics_keep_their_fields(released, upgraded, release):
    upgraded.run("cancel", upgraded.json("jobs")[-1]["id"])
    job = f"{release.parent.parent / 'golden_jobs.py'}:WordCount"
    upgraded.run("submit", job, "aiomr://in", "-o", "aiomr://counts", "--overwrite", "--profile")
    fields = surface.json_fields(upgraded, upgraded.json("jobs")[-1]["id"])
    assert surface.differences(released["json"], fields) == []


def test_a_removal_or_a_change_is_a_difference_and_an_addition_is_not():
    released = {"run": {"job": {"position": 0}, "inputs": {"position": 1}}, "stats": ["spills", "map_tasks"]}
    current = {"run": {"job": {"position": 1}, "cache": {"position": 0}}, "stats": ["map_tasks", "cached"]}
    assert surface.differences(released, current) == [
        "/run/job/position was 0, and is 1",
        "/run/inputs is gone",
        "/stats has lost spills",
    ]
