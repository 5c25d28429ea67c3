"""How an option is declared. Its check, flag, pipeline key and docstring entry all come from that declaration."""

import inspect
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import wraps
from typing import Any, Self, TypeVar, cast, dataclass_transform, get_args

from gum_dask.errors import InputError, did_you_mean_keyword, one_of, switch, usual_keywords
from gum_dask.spelling import KEYWORDS, flag

Group = TypeVar("Group", bound="Options")
Documented = TypeVar("Documented", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str | None = None
    default: Any = None
    shown_default: str | None = None  # where the default depends on other options
    check: Callable[[str, Any], Any] | None = None  # takes the flag and the value; returns the value to use
    choices: Collection[str] = ()
    accepts: str | None = None  # the Python types in words, where more than the annotated one will do
    file: bool = False  # whether text names a file, which a pipeline then watches for changes
    or_number: bool = False  # whether it takes a count or a share, in place of any file
    several: bool = False  # whether the flag may be repeated
    short: str | None = None  # a one-letter flag
    negatable: bool = False  # whether a switch has a --no- form, to override a saved plan
    from_text: Callable[[str], Any] | None = None  # turns what was typed on the command line into the value
    type: Any = Any  # the annotation, without None

    @property
    def default_text(self) -> str | None:
        return self.shown_default or (None if self.default in (None, ()) or self.type is bool else str(self.default))

    def checked(self, name: str, value: Any) -> Any:
        if self.check is not None:
            return self.check(flag(name), value)
        if self.type is bool:
            return switch(flag(name), value)
        return one_of(flag(name), value, self.choices) if self.choices else value


def option(help: str, metavar: str | None = None, *, default: Any, **details: Any) -> Any:
    return field(default=default, metadata={Option: Option(help, metavar, default, **details)})


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field, option))
class _Declares:
    """Makes each subclass a frozen dataclass, and lists its options in `declared`."""

    declared: Mapping[str, Option]

    def __init_subclass__(cls) -> None:
        cls.declared = declared = {}
        for each in fields(dataclass(frozen=True, kw_only=True, eq=False)(cls)):  # type: ignore[arg-type]
            if (found := each.metadata.get(Option)) is not None:
                kind = Any if found.accepts else (get_args(each.type) or [each.type])[0]
                declared[each.name] = replace(found, type=kind)
                KEYWORDS[each.name] = None if kind is bool else {*(KEYWORDS.get(each.name) or ()), *found.choices}


class Options(_Declares):
    """A group of options. A subclass inherits its parents' options, so commands share them by inheritance."""

    given: Mapping[str, Any] = field(default_factory=dict)  # what the caller set, as they wrote it

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        """Check all that can be checked without the data. None stands for the default."""
        for name in keywords.keys() - cls.declared.keys():
            raise InputError(f"{name} is not an option here.{did_you_mean_keyword(name, KEYWORDS.keys() - {name})}")
        given = {name: value for name, value in keywords.items() if value is not None}
        checked = {name: cls.declared[name].checked(name, value) for name, value in given.items()}
        for name, value in checked.items():
            if cls.declared[name].or_number and isinstance(given[name], str) and not isinstance(value, str):
                given[name] = value or 0  # a saved plan keeps numbers, and would take "25%" for a file's name
        options = cls(given=given, **checked)
        options.check_together()
        return options

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> Self:
        """Like `of`, but other keywords are passed over. A public function binds its `locals()` with this."""
        for name in keywords.get("input_options", ()):  # only here is it known which command's option was meant
            if usual_keywords(name, cls.declared):
                raise InputError(f"{name} is not an option here.{did_you_mean_keyword(name, cls.declared)}")
        return cls.of(**{name: value for name, value in keywords.items() if name in cls.declared})

    def check_together(self) -> None:
        """Refuse values that contradict each other."""

    def changed(self, **values: Any) -> Self:
        """With these options set to values that need no check."""
        return replace(self, given={**self.given, **values}, **values)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """With these values, as a caller would write them, for the options that are not given."""
        lacking = {name: value for name, value in defaults.items() if name not in self.given}
        checked = {name: self.declared[name].checked(name, value) for name, value in lacking.items()}
        return replace(self, given={**lacking, **self.given}, **checked)

    def without(self, names: Collection[str]) -> Self:
        """With these options unset, where the group has them."""
        given = {name: value for name, value in self.given.items() if name not in names}
        return replace(
            self, given=given, **{name: self.declared[name].default for name in self.declared.keys() & names}
        )

    def part(self, group: type[Group]) -> Group:
        """One parent's options alone, without the tables that others may hold."""
        return group(**{name: getattr(self, name) for name in group.declared})


def none_unless_passed(function: Documented) -> Documented:
    """Give the body None for each keyword that the caller left out, so that a saved plan can fill it in."""
    signature = inspect.signature(function)
    optional = [name for name, each in signature.parameters.items() if each.default is not each.empty]

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        passed = {*list(signature.parameters)[: len(arguments)], *keywords}
        return function(*arguments, **keywords, **{name: None for name in optional if name not in passed})

    return cast(Documented, call)


def documents(*groups: type[Options]) -> Callable[[Documented], Documented]:
    """Replace the docstring's line `{options}` with a numpydoc entry for each parameter that `groups` declare."""

    def decorate(function: Documented) -> Documented:
        declared, lines = {name: each for group in groups for name, each in group.declared.items()}, []
        for name in inspect.signature(function).parameters:
            if name == "input_options":
                lines += ["**input_options", "    How to read the input: the keywords of `read_matrix`."]
            elif name == "out" and "\n    out :" not in (function.__doc__ or ""):
                lines += ["out : path or URL, optional", "    The folder to write the result to."]
            elif (each := declared.get(name)) is not None and f"\n    {name} :" not in (function.__doc__ or ""):
                kind = each.accepts or each.type.__name__
                kind = f"{{{', '.join(map(repr, each.choices))}}}" if each.choices and not each.accepts else kind
                default = each.default_text or (each.default is False and "False")
                lines.append(f"{name} : {kind}, {f'default={default}' if default else 'optional'}")
                lines.append(textwrap.indent(textwrap.fill(each.help, 100), "    "))
        function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("{options}", "\n".join(lines))
        return function

    return decorate
