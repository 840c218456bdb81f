"""Handing a model's weights to transformers. This alone imports it, and torch."""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, GenerationConfig

from ._frameworks import Framework
from ._process import Error
from ._safe_open import Slice, safe_open

_NAMES_SHOWN = 5


class _Unread(torch.Tensor):  # type: ignore[misc, unused-ignore]
    """A tensor that is read when its values are used, so that the host holds few at a time."""

    _DESCRIPTIVE = "dim dtype element_size is_floating_point ndim numel shape size".split()
    part: Slice
    failures: list[Error]

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        named = getattr(function, "__self__", function)  # a property comes as its __get__
        if getattr(named, "__name__", "") in cls._DESCRIPTIVE:
            return super().__torch_function__(function, types, args, kwargs)
        return function(*_read(args), **{key: _read(arg) for key, arg in (kwargs or {}).items()})


def _read(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_read, value))
    if not isinstance(value, _Unread):
        return value
    try:
        return value.part[...]
    except Error as error:
        value.failures.append(error)
        raise


def _unread(part: Slice, failures: list[Error]) -> _Unread:
    framework, stored = Framework("pt", "cpu"), part.get_dtype()
    shape, dtype = framework.shape(stored, part.get_shape()), framework.dtype(stored)
    tensor: _Unread = torch.empty(shape, dtype=dtype, device="meta").as_subclass(_Unread)
    tensor.part, tensor.failures = part, failures
    return tensor


def _read_settings(cls: Any, folder: Path, trusted: bool, extra: dict[str, Any]) -> dict[str, Any]:
    """Given weights, transformers takes no folder, so it is also given what it would find there."""
    if not (folder / "config.json").exists():
        raise Error('the model has no config.json; give like="MODEL" or config=')
    reader = getattr(cls, "config_class", None) or AutoConfig
    trust = {"trust_remote_code": trusted} if reader is AutoConfig else {}
    config, unused = reader.from_pretrained(folder, return_unused_kwargs=True, **trust, **extra)
    # Older models keep the settings for generation here.
    generation = GenerationConfig.from_model_config(
        json.loads((folder / "config.json").read_bytes())
    )
    return {"config": config, "generation_config": generation} | {
        key: unused[key] for key in extra if key in unused
    }


def _choose_class(auto: Any, config: Any, trusted: bool) -> tuple[Any, Any]:
    """An Auto class loads only from a folder, but builds an empty model from a configuration."""
    with torch.device("meta"):
        empty = auto.from_config(copy.deepcopy(config), trust_remote_code=trusted)
    is_part = type(empty.config) is not type(config)  # as the text model of one that also sees
    return type(empty), empty.config if is_part else config


def load_model(
    cls: Any, model: safe_open, folder: Path, passed: dict[str, Any], extra: dict[str, Any]
) -> Any:
    trusted = passed.get("trust_remote_code", False)
    settings = dict(extra) if "config" in passed else _read_settings(cls, folder, trusted, extra)
    if (folder / "generation_config.json").exists():
        settings["generation_config"] = GenerationConfig.from_pretrained(folder)
    settings |= passed
    if hasattr(cls, "from_config"):
        cls, settings["config"] = _choose_class(cls, settings["config"], trusted)
    failures: list[Error] = []
    state = {name: _unread(model.get_slice(name), failures) for name in model.offset_keys()}
    try:
        loaded, report = cls.from_pretrained(
            None, state_dict=state, output_loading_info=True, **settings
        )
    finally:
        if failures:  # transformers may have turned it into another error, or into none
            raise failures[0]
    if missing := sorted(report["missing_keys"]):
        names = ", ".join(missing[:_NAMES_SHOWN]) + (", ..." if missing[_NAMES_SHOWN:] else "")
        raise Error(f"the model lacks {len(missing)} of {type(loaded).__name__}'s weights: {names}")
    loaded.name_or_path = loaded.config.name_or_path = ""  # not "None"
    return loaded
