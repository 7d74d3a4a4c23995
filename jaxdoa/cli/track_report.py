"""What `jaxdoa track` makes: the record's files, and one document, as JSON or as tables."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import typer

from jaxdoa.cli.printing import print_table
from jaxdoa.recordings import Recording, RecordWriter, Summary
from jaxdoa.recordings.gps import Course
from jaxdoa.recordings.tracking import tracker_for

_MOST_TRACKS_SHOWN = 20
_NO_TRACK = (
    "\nNo track was found from {:g} to {:g} Hz. Check --band, --speed and the geometry, or try a "
    "longer --frame."
)
_COLUMNS = {
    "track": ("track", "d"),
    "start": ("from s", ".7g"),
    "end": ("to s", ".7g"),
    "detections": ("detections", "d"),
    "first_angle": ("first °", ".2f"),
    "last_angle": ("last °", ".2f"),
}


def write_record(
    recording: Recording,
    positions: Any,
    output: Path,
    course: Course | None,
    *,
    skipped: float,
    watch: Callable[..., Any] = lambda frames, total: nullcontext(frames),
    **options: Any,
) -> dict[str, Any]:
    """Write `output`, with a table and a picture beside it, and return what `--json` prints.

    `watch` is a context that passes the frames on, and may end them early. `options` are those
    of `Tracker`.
    """
    tracker, method = tracker_for(recording, positions, **options), options["method"]
    settings = {
        "method": method,
        "band_hz": options["band"],
        "frame_s": tracker.frame,
        "skipped_s": skipped,
    }
    summary, total = Summary(tracker.array, course), recording.num_samples // tracker.frame_samples
    with (
        RecordWriter(output, tracker.array, settings | {"recording": recording.name}) as writer,
        watch(tracker.follow(recording), total) as frames,
    ):
        for frame in frames:
            writer.add(frame, float(summary.true_angles(frame.time)))
            summary.add(frame)
    title = "{}: {}, {:g} to {:g} Hz".format(Path(recording.name).name, method, *options["band"])
    _draw(summary, title, output.with_suffix(".png"))
    noted = course.warnings if course else ()
    return {
        "geometry": recording.geometry_note,
        "convention": tracker.array.convention,
        **settings,
        "start_time": recording.start_time and recording.start_time.isoformat(),
        "frames": summary.num_frames,
        "tracks": [{key: getattr(span, key) for key in _COLUMNS} for span in summary.tracks],
        "gps": course
        and {"rmse": summary.rmse, "frames": summary.num_known, "matched": summary.num_matched},
        "warnings": [*recording.warnings, *noted, *tracker.warnings, *summary.warnings],
        "stopped": summary.num_frames < total,
    }


def _draw(summary: Summary, title: str, path: Path) -> None:
    from jaxdoa.plots.bearing_time import bearing_time_figure
    from jaxdoa.plots.style import save

    save(bearing_time_figure(summary, title), path)


def print_tables(document: dict[str, Any]) -> None:
    """What was used, the tracks, and their error against the GPS track."""
    began = f" from {document['start_time']}" if document["start_time"] else ""
    stopped = ", and then stopped" if document["stopped"] else ""
    typer.echo(
        "{method} on {frames} frames of {frame_s:.4g} s".format(**document) + began + stopped
    )
    tracks = document["tracks"]
    typer.echo("\nTracks, longest first" if tracks else _NO_TRACK.format(*document["band_hz"]))
    print_table(_COLUMNS, tracks[:_MOST_TRACKS_SHOWN])
    if tracks[_MOST_TRACKS_SHOWN:]:
        typer.echo("  The shorter ones are in the record.")
    typer.echo(f"Angles are in {document['convention']}.")
    if (gps := document["gps"]) and gps["matched"]:
        typer.echo(
            "\nRMSE against the GPS track: {rmse:.3f}°, over the {matched} of its {frames} frames "
            "in which a track follows it.".format(**gps)
        )
    elif gps:
        typer.echo("\nNothing was detected near the GPS track. Check --position and --heading.")
