"""Python names as data, and whether code written against the recorded ones still works."""

import inspect
import pkgutil

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def parameters_of(value):
    """Each as "KIND name" or "KIND name=default", or None for what can't be called."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        f"{one.kind.name} {one.name}" + ("" if one.default is one.empty else f"={one.default!r}")
        for one in parameters
        if one.name != "self"
    ]


def describe(name):
    """The parameters of "module:attribute.attribute". Annotated types count as values."""
    value = pkgutil.resolve_name(name)
    return None if hasattr(value, "__metadata__") else parameters_of(value)


def describe_members(instance, names):
    """For what a workload is handed, whose class has no public import path."""
    return {name: parameters_of(getattr(instance, name)) for name in names if hasattr(instance, name)}


def _parsed(parameters):
    split = (text.partition("=") for text in parameters)
    return {head.split()[1]: (head.split()[0], default or None) for head, _, default in split}


def assert_accepts_the_same_calls(now, then, where):
    if then is None:
        return
    assert now is not None, f"{where} can no longer be called"
    now, then = _parsed(now), _parsed(then)
    was, found = ([name for name, (kind, _) in each.items() if kind in POSITIONAL] for each in (then, now))
    assert found[: len(was)] == was, f"{where}: the positional parameters were {was}, and are {found}"
    for name, (kind, default) in then.items():
        if kind in VARIADIC:
            assert kind in [other for other, _ in now.values()], f"{where} has lost *{name}"
            continue
        assert name in now, f"{where} has lost {name}"
        assert now[name][0] in (kind, "POSITIONAL_OR_KEYWORD"), f"{where}: {name} was {kind}"
        assert default in (None, now[name][1]), f"{where}: the default of {name} was {default}"
    for name in now.keys() - then.keys():
        assert now[name][0] in VARIADIC or now[name][1], f"{where}: the new parameter {name} needs a default"
