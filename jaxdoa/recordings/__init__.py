"""From files to snapshots and bearings. A format's library is imported when a file needs it."""

from jaxdoa.recordings.bearing_record import RecordWriter, load_record
from jaxdoa.recordings.calibrating import Calibrated, calibrate, calibrate_from_covariance
from jaxdoa.recordings.calibration import Calibration, load_calibration, save_calibration
from jaxdoa.recordings.following import Summary
from jaxdoa.recordings.geometry import Geometry, read_geometry
from jaxdoa.recordings.gps import course_of, read_gps
from jaxdoa.recordings.health import Health, inspect
from jaxdoa.recordings.locate_result import Located
from jaxdoa.recordings.locating import locate
from jaxdoa.recordings.matching import open_array
from jaxdoa.recordings.narrowband import Narrowband, narrowband
from jaxdoa.recordings.opening import open_recording
from jaxdoa.recordings.recording import Recording
from jaxdoa.recordings.responses import read_responses
from jaxdoa.recordings.sets import Outcome, run_each
from jaxdoa.recordings.tracking import Frame, Tracker, track
from jaxdoa.recordings.wideband import Wideband, wideband

__all__ = [
    "Calibrated",
    "Calibration",
    "Frame",
    "Geometry",
    "Health",
    "Located",
    "Narrowband",
    "Outcome",
    "RecordWriter",
    "Recording",
    "Summary",
    "Tracker",
    "Wideband",
    "calibrate",
    "calibrate_from_covariance",
    "course_of",
    "inspect",
    "load_calibration",
    "load_record",
    "locate",
    "narrowband",
    "open_array",
    "open_recording",
    "read_geometry",
    "read_gps",
    "read_responses",
    "run_each",
    "save_calibration",
    "track",
    "wideband",
]
