"""The methods that a study compares, and the parsing of the arguments that select them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gmtrack._utils.naming import normalize_name
from gmtrack._utils.validation import validate_integer
from gmtrack.reducers.base import FixedOrder, Reducer, create_fixed_order
from gmtrack.scenario.builders import EXACT, build_reducer
from gmtrack.scenario.document import parse_value, split_list
from gmtrack.scenario.schema import CommonFilterSettings

type Choice = str | Callable[..., Any]
type Choices = Choice | Iterable[Choice] | Mapping[str, Choice] | None

type Variant = Choice | Mapping[str, Any]
type Variants = Choice | Iterable[Variant] | Mapping[str, Variant] | None

COSTLY_METRICS: tuple[str, ...] = ("reduction", "reference")


class Spec(NamedTuple):
    """One parsed choice, under the `label` that tables show."""

    label: str
    source: Any
    """A registered name or a user's callable; None if `options` are [filter] values."""
    options: dict[str, Any]


class Selection(NamedTuple):
    """The parsed arguments of `compare` that select methods and metrics."""

    reducers: list[Spec]
    orders: list[int]
    rules: list[Spec]
    """From `fusion`."""
    baselines: list[Spec]
    variants: list[Spec]
    """From `methods`."""
    costly_metrics: set[str]
    reference_order: int | None


@dataclass(frozen=True)
class Method[FilterTable: CommonFilterSettings]:
    """One row of a comparison. It holds objects, not names, so that workers need no registry."""

    label: str
    settings: FilterTable
    order: int | None = None
    reducer: Reducer | None = None
    factory: Callable[..., Any] | None = None
    """A user's function from a scenario to an estimator, which replaces `settings` and `reducer`."""

    @property
    def name(self) -> str:
        """The label with the order."""
        return self.label if self.order is None else f"{self.label} {self.order}"


def parse_spec(choice: Choice) -> Spec:
    """Parse one `choice`: a callable, or a name with options after colons."""
    if not isinstance(choice, str):
        return Spec(getattr(choice, "__name__", type(choice).__name__), choice, {})
    name, *options = (part.strip() for part in choice.split(":"))
    pairs = [option.partition("=") for option in options]
    if not all(key and value for key, _, value in pairs):
        raise ValueError(f"write options as in ctd:cost=w2:reg=0.1, not {choice!r}")
    values = {normalize_name(key): parse_value(value) for key, _, value in pairs}
    if len(values) < len(pairs):
        raise ValueError(f"{choice!r} sets an option twice")
    return Spec(choice.strip(), name, values)


def parse_specs(choices: Variants, parse: Callable[[Any], Spec] = parse_spec) -> list[Spec]:
    """Apply `parse` to `choices`: None, a callable, a comma-separated string, a list, or a mapping by label.

    Examples:
        >>> parse_specs("ctd:reg=0.1")
        [Spec(label='ctd:reg=0.1', source='ctd', options={'reg': 0.1})]
    """
    if isinstance(choices, Mapping):
        return [parse(choice)._replace(label=str(label)) for label, choice in choices.items()]
    if callable(choices):
        return [parse(choices)]
    return [parse(choice) for choice in (split_list(choices) if isinstance(choices, str) else choices or ())]


def parse_variant(variant: Variant) -> Spec:
    """Parse a `variant`: a user's factory, or [filter] values as a mapping or a string.

    Examples:
        >>> parse_variant("ukf:order=1:linearization=unscented")
        Spec(label='ukf', source=None, options={'order': 1, 'linearization': 'unscented'})
    """
    if isinstance(variant, Mapping):
        label = ":".join(f"{key}={getattr(value, '__name__', value)}" for key, value in variant.items())
        return Spec(label or "scenario", None, {normalize_name(key): value for key, value in variant.items()})
    if callable(variant):
        return parse_spec(variant)
    if not isinstance(variant, str) or "=" not in variant:
        raise ValueError(
            "a method is a function from a scenario to an estimator, or [filter] values, as in "
            f"ukf:order=1:linearization=unscented; it cannot be {variant!r}"
        )
    has_label = "=" not in variant.partition(":")[0]
    _, label, options = parse_spec(variant if has_label else f":{variant}")
    return Spec(label or variant.strip(), None, options)


def expand_orders[M: Method[Any]](method: M, spec: Spec, orders: Iterable[int]) -> list[M]:
    """Return `method` with the reducer `spec` at each of `orders`. The exact filter has no order."""
    if isinstance(spec.source, str) and normalize_name(spec.source) == EXACT:
        return [method]
    return [
        replace(method, order=order, reducer=_create_reducer(spec, order, method.settings))
        for order in [validate_integer(order, "order") for order in orders]
    ]


def _create_reducer(spec: Spec, order: int, settings: CommonFilterSettings) -> Reducer | None:
    """Return the reducer `spec` at `order`, with the options of the [filter] `settings` if they name it."""
    if isinstance(spec.source, str):
        inherited = settings.options if is_same_reducer(spec.source, settings) else {}
        return build_reducer(spec.source, order, inherited | spec.options)
    if isinstance(spec.source, FixedOrder):
        return spec.source.with_order(order)
    try:
        return create_fixed_order(spec.source, order)
    except (TypeError, AttributeError, ValueError) as error:
        raise ValueError(
            f"a custom reducer must be a function that takes an order and returns the reducer ({error})"
        ) from error


def is_same_reducer(reducer: Any, settings: CommonFilterSettings) -> bool:
    """Return whether `reducer` is the name in the [filter] `settings`, whose options are for it alone."""
    return normalize_name(str(reducer)) == normalize_name(settings.reducer)
