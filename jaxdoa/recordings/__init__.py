"""From files to snapshots and bearings. A format's library is imported when a file needs it."""

from jaxdoa.recordings.geometry import Geometry, read_geometry
from jaxdoa.recordings.health import Health, inspect
from jaxdoa.recordings.locating import Located, locate
from jaxdoa.recordings.opening import open_array, open_recording
from jaxdoa.recordings.recording import Recording
from jaxdoa.recordings.snapshots import Narrowband, narrowband

__all__ = [
    "Geometry",
    "Health",
    "Located",
    "Narrowband",
    "Recording",
    "inspect",
    "locate",
    "narrowband",
    "open_array",
    "open_recording",
    "read_geometry",
]
