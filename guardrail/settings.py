"""Settings that are validated by pydantic and read from TOML, with errors that a person can act on."""

from __future__ import annotations

import difflib
import json
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from guardrail.errors import UsageError


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not one of `known`."""
    choices = list(known)
    close = difflib.get_close_matches(str(name), choices, 1)
    return f"unknown {kind} {name!r}; " + (f"did you mean {close[0]!r}?" if close else f"use {', '.join(choices)}")


def read_toml(path: str | os.PathLike[str], version: int) -> dict[str, Any]:
    """A file's fields. Its `version` key, if it has one, must be the one given."""
    try:
        data = Path(path).read_bytes()
        fields = tomllib.loads(data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error
    if (found := fields.pop("version", version)) != version:
        raise UsageError(f"{path} has version {found!r} and this release reads {version}; upgrade guardrail")
    return fields


def toml_text(fields: Mapping[str, Any]) -> str:
    return "".join(f"{key} = {_toml(value)}\n" for key, value in fields.items())


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (
            f"{key if key.isidentifier() and key.isascii() else _toml(key)} = {_toml(value[key])}" for key in value
        )
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, fields: Any) -> Any:
        for key in fields if isinstance(fields, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return fields

    @classmethod
    def _from_fields(cls, fields: dict[str, Any], source: object) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            problems = [
                ": ".join(filter(None, [".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")]))
                for each in error.errors()
            ]
            raise UsageError(f"{source}: {'; '.join(problems)}") from None
