"""The sums of an unfinished study, kept after every chunk so that a killed one can resume."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.simulation.tally import Tally

_SET_UP = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS study (only INTEGER PRIMARY KEY, fingerprint TEXT);
    CREATE TABLE IF NOT EXISTS points (point INTEGER PRIMARY KEY, trials INTEGER, sums TEXT);
"""


class Checkpoint:
    """For each point, how many trials are done, and each method's sums over them."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def is_empty(self) -> bool:
        return not self._database.execute("SELECT 1 FROM points").fetchone()

    def read(self, point: int) -> tuple[int, dict[str, Tally]]:
        query = "SELECT trials, sums FROM points WHERE point = ?"
        trials, text = self._database.execute(query, [point]).fetchone() or (0, "{}")
        return trials, {
            label: {name: np.array(values) for name, values in sums.items()}
            for label, sums in json.loads(text).items()
        }

    def write(self, point: int, trials: int, sums: dict[str, Tally]) -> None:
        text = json.dumps(sums, default=np.ndarray.tolist)
        self._database.execute("REPLACE INTO points VALUES (?, ?, ?)", [point, trials, text])


@contextmanager
def open_checkpoint(
    output: Path | None, fingerprint: str, overwrite: bool = False
) -> Iterator[Checkpoint]:
    """The checkpoint beside `output`, held against other processes, or one in memory.

    It is removed when the block ends, unless an error leaves progress to resume from.
    """
    path = None if output is None else output.with_name(f"{output.name}.partial")
    is_spent = False
    try:
        with closing(
            sqlite3.connect(path or ":memory:", timeout=0, isolation_level=None)
        ) as database:
            database.executescript(_SET_UP)
            checkpoint = Checkpoint(database)
            if database.execute("SELECT fingerprint FROM study").fetchone() != (fingerprint,):
                if not (overwrite or checkpoint.is_empty()):
                    raise other_study(path)
                database.execute("DELETE FROM points")
                database.execute("REPLACE INTO study VALUES (0, ?)", [fingerprint])
            try:
                yield checkpoint
                is_spent = True
            finally:
                is_spent |= checkpoint.is_empty()
    except sqlite3.Error as error:
        cause = "another study is running with it" if "locked" in str(error) else error
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_IOERR:
            cause = f"{error}. The disk may be full, or the size of files limited"
        raise InputError(f"Cannot keep progress in {path}: {cause}.") from error
    finally:
        if path is not None and is_spent:
            path.unlink()


def other_study(path: Path | None) -> InputError:
    return InputError(
        f"{path} holds results of another study: its scenario, trials, seed, recorded noise or "
        "version of jaxdoa differ, or an estimator was edited. Choose another output, or give "
        "--overwrite (in Python, overwrite=True)."
    )
