"""Writes test/fixtures/events.json with TensorBoard's writer. Given the folder of `cptscope health --tensorboard` and
that call's health.json, it instead checks that TensorBoard's reader finds every value there."""

import argparse
import io
import json
import math
from pathlib import Path
from typing import Any

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

FIXTURE = Path(__file__).parent.parent / "test" / "fixtures" / "events.json"
SECONDS = 1_700_000_000.5
STEPS: list[dict[str, Any]] = [
    {"step": 4, "values": {"health/files": 0, "health/loss:gaeilge-é": 3.125}},
    {"step": 5_000_000_000, "values": {"health_harm/copying": -0.1}},
]
STATUSES = ["fine", "worse", "broken"]


def write_fixture() -> None:
    stream = io.BytesIO()
    writer = RecordWriter(stream)
    writer.write(Event(wall_time=SECONDS, file_version="brain.Event:2").SerializeToString())
    for own in STEPS:
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in own["values"].items()])
        writer.write(Event(wall_time=SECONDS, step=own["step"], summary=summary).SerializeToString())
    FIXTURE.write_text(json.dumps({"seconds": SECONDS, "steps": STEPS, "bytes": stream.getvalue().hex()}) + "\n")


def check_events(folder: Path, results: Path) -> None:
    expected: dict[str, list[tuple[int, float]]] = {}
    for model in json.loads(results.read_text())["models"]:
        for name, check in model["checks"].items():
            values = {"": check["value"], "_harm": check["harm"], "_status": STATUSES.index(check["status"])}
            for group, value in values.items():
                expected.setdefault(f"health{group}/{name}", []).append((model["step"], value))
    events = EventAccumulator(str(folder)).Reload()
    assert sorted(events.Tags()["scalars"]) == sorted(expected)
    for tag, points in expected.items():
        for event, (step, value) in zip(events.Scalars(tag), points, strict=True):
            assert event.step == step and math.isclose(event.value, value, rel_tol=1e-6), (tag, event, step, value)
    print(f"TensorBoard reads all {sum(map(len, expected.values()))} values of {len(expected)} tags.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", nargs=2, type=Path, metavar=("FOLDER", "HEALTH_JSON"))
    paths = parser.parse_args().check
    if paths:
        check_events(*paths)
    else:
        write_fixture()


if __name__ == "__main__":
    main()
