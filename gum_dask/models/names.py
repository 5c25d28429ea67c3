"""A model with its settings as one word, such as `als:64:alpha=8`. Results and jobs use the same form."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from gum_dask.errors import InputError, one_of
from gum_dask.options import MODELS

AS_ONES = {"transform": "binary"}


def model_name(kind: str, settings: Mapping[str, Any]) -> str:
    """
    >>> model_name("als", {"rank": 64, "alpha": 8.0, "transform": "binary"})
    'als:64:alpha=8:transform=binary'
    """
    texts = {name: str(value).removesuffix(".0") for name, value in settings.items() if value is not None}
    return ":".join([kind, *(text if name == "rank" else f"{name}={text}" for name, text in texts.items())])


def settings_of(training: Mapping[str, Any]) -> dict[str, Any]:
    """From the options in the record of factors."""
    settings = {name: training[name] for name in ("rank", *MODELS[training["model"]]) if name in training}
    return settings | (AS_ONES if AS_ONES.items() <= training.items() else {})


def parsed_settings(kind: str, texts: Iterable[str], names: Collection[str]) -> dict[str, Any]:
    """The numbers by their name. A bare one is the rank."""
    whole, given = ":".join([kind, *texts]), dict[str, Any]()
    for setting in texts:
        name, has_name, text = (part.strip() for part in setting.partition("="))
        name, text = (name.replace("-", "_"), text) if has_name else ("rank", name)
        if one_of(f"A setting of {whole}", name, names) in given:
            raise InputError(f"{whole} gives its {name} twice.")
        if name in AS_ONES:
            given[name] = one_of(f"The {name} of {whole}", text, [AS_ONES[name]])
            continue
        try:
            given[name] = int(text) if text.isdecimal() else float(text)
        except ValueError:
            raise InputError(f"The {name} of {whole} is {text!r}, but it must be a number.") from None
    return given
