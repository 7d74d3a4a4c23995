"""The fields of SigMF's core and `spatial` namespaces that bear on the samples."""

import json
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.stamps import Stamp

_Count = Annotated[int, Field(ge=0, lt=2**64)]
_DATATYPE = r"^[cr](f(16|32|64)|[iu](8|16|32))(_le|_be)?$"
_SECONDS = re.compile(r"(?<=:\d\d:)(\d\d)(?:[.,](\d+))?")
_Model = TypeVar("_Model", bound=BaseModel)


class _Core(BaseModel):
    model_config = ConfigDict(alias_generator="core:{}".format, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_misspelt(cls, given: Any) -> Any:
        """Unknown keys are passed over, so a misspelt one would leave its default in force."""
        known = {str(field.alias) for field in cls.model_fields.values()}
        for key in given.keys() - known if isinstance(given, dict) else ():
            for right in known - given.keys():
                if _letters(key) in (_letters(right), _letters(right.split(":")[-1])):
                    raise ValueError(f"{key!r} should be spelt {right!r}")
        return given


@lru_cache
def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()


class _Extension(BaseModel):
    name: str
    optional: bool = True


class _Extended(_Core):
    extensions: list[_Extension] = []

    @field_validator("extensions", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        """Before version 1, each name was mapped to "optional" or to the version required."""
        if isinstance(given, dict):
            return [{"name": name, "optional": need == "optional"} for name, need in given.items()]
        return given

    @field_validator("extensions")
    @classmethod
    def _refuse_unsupported(cls, extensions: list[_Extension]) -> list[_Extension]:
        for extension in extensions:
            if not extension.optional and extension.name not in ("core", "spatial"):
                raise ValueError(
                    f"the extension {extension.name!r} is required, and jaxdoa has only 'spatial'. "
                    "If it does not change what the samples mean, mark it optional"
                )
        return extensions


class Global(_Extended):
    datatype: str = Field(pattern=_DATATYPE)
    sample_rate: float | None = Field(None, gt=0)
    num_channels: int = Field(1, gt=0, lt=2**63)
    offset: _Count = 0
    trailing_bytes: _Count = 0
    dataset: str | None = None
    metadata_only: bool = False
    sha512: str | None = None
    channel_index: _Count | None = Field(None, alias="spatial:channel_index")


class Capture(_Core):
    sample_start: _Count = 0
    header_bytes: _Count = 0
    global_index: _Count | None = None
    frequency: float | None = None
    stamp: Stamp = Field(Stamp(), alias="core:datetime")
    phase_offset: float = Field(0.0, alias="spatial:phase_offset")
    calibration: Any = Field(None, alias="spatial:calibration")

    @field_validator("stamp", mode="plain")
    @classmethod
    def _stamped(cls, text: Any) -> Stamp:
        """A time is as fine as its last digit."""
        if not isinstance(text, str) or not (seconds := _SECONDS.search(text)):
            raise ValueError(f"{text!r} is not a time such as 2024-05-01T09:30:00.000Z")
        leap = seconds[1] == "60"
        time = datetime.fromisoformat(text.upper().replace(":60", ":59"))
        time = time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC) + timedelta(seconds=leap)
        return Stamp(time, 10.0 ** -len(seconds[2] or ""))


class _Annotation(BaseModel):
    sample_start: _Count = Field(0, alias="core:sample_start")
    sample_count: _Count = Field(0, alias="core:sample_count")


class Metadata(_Core):
    whole: Global = Field(alias="global")
    captures: list[Capture] = Field([], alias="captures")
    annotations: list[_Annotation] = Field([], alias="annotations")


class _Stream(BaseModel):
    name: str
    hash: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, given: Any) -> Any:
        return dict(zip(("name", "hash"), given, strict=True)) if isinstance(given, list) else given


class _Streams(_Extended):
    streams: list[_Stream] = Field(min_length=1)


class Collection(BaseModel):
    collection: _Streams


def parse(model: type[_Model], stored: bytes, name: str) -> _Model:
    """`name` is for the error."""
    try:
        return model.model_validate(json.loads(stored))
    except ValidationError as error:
        fault = error.errors()[0]
        where = " > ".join(map(str, fault["loc"])) or "the top"
        said = fault["msg"].removeprefix("Value error, ")
        if fault["type"] not in ("value_error", "missing"):
            said += f", not {fault['input']!r:.60}"
        raise InputError(f"Cannot use {name}, at {where}: {said}.") from error
    except ValueError as error:
        raise InputError(f"{name} is not JSON in UTF-8, as SigMF requires: {error}.") from error
