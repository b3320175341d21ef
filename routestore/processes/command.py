"""Commands that users write in settings. They are split as a shell would, but no shell runs them."""

import re
import shlex

from routestore.errors import InputError


def split(setting: str, command: str, **values: object) -> list[str]:
    """Fills in `{name}` after splitting, so a value stays one argument whatever it holds. Other braces are kept."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"{setting}: {error} in {command!r}. Mend its quoting.") from error
    if not words:
        raise InputError(f"{setting} is blank. Give a command, or remove the setting.")
    if operator := next((word for word in words if word in ("|", "||", "&", "&&", ";", ">", ">>", "<", "2>&1")), None):
        raise InputError(f"{setting}: no shell runs this command, so {operator} means nothing. Use sh -c '...'.")
    return [re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), word) for word in words]
