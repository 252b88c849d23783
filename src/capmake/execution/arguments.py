"""Match a rule's named files and settings to the parameters of its function."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

# A change in these reruns the rule, and no function receives them: the job's stamp, the file that holds the rule's
# settings, and any other named input or setting that the rule depends on.
RERUN_TRIGGERS = {"stamp", "config", "rerun_on"}


def bind_arguments(
    function: Callable[..., Any], arguments: Mapping[str, Any], context: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the keyword arguments for `function`. Raise TypeError for an entry of `arguments` that it lacks.

    `context` holds what Snakemake gives every job, its wildcards and `threads`. A function declares those that it uses.
    """
    signature = inspect.signature(function)
    keywords = {name: value for name, value in context.items() if name in signature.parameters}
    keywords |= {name: value for name, value in arguments.items() if name not in RERUN_TRIGGERS}
    undeclared = sorted(keywords.keys() - signature.parameters.keys())
    if undeclared:
        raise TypeError(
            f"The rule passes {', '.join(undeclared)}, which {function.__module__}.{function.__name__} does not "
            "declare. Add the parameter, or move a value that only reruns the rule under `rerun_on`."
        )
    signature.bind(**keywords)
    return keywords
