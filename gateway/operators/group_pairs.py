"""Reads the settings that map groups to names: GROUP=NAME,GROUP=NAME.

A group's name may hold commas and "=", as in `Sales, EMEA` or `CN=ops,OU=Groups,DC=example`.
"""

import logging
import re

from gateway.errors import InvalidInput

logger = logging.getLogger(__name__)

# A part of a distinguished name. Alone it would read as a pair, such as the group "OU".
_RDN = r"(?:CN|OU|DC|O|UID|cn|ou|dc|o|uid)=(?:[^,=\\]|\\.)+"
_PAIR = re.compile(
    rf"""[\s,]*+
    (?: "(?P<quoted>[^"]+)"\s*
      | (?P<distinguished>{_RDN}(?:,\s*{_RDN})+)
      | (?P<plain>[^="][^=]*(?:=[^,=]*)*?)
    )=(?P<name>[^,=]*)(?:,|\Z)""",
    re.VERBOSE,
)


def parse_pairs(setting: str, text: str) -> list[tuple[str, str]]:
    pairs, position = [], 0
    while text[position:].strip(", \t\r\n"):
        found = _PAIR.match(text, position)
        if found is None or not found["name"].strip():
            raise InvalidInput(
                f"CEDARGATE_{setting.upper()} must be like GROUP=NAME,GROUP=NAME; "
                'put double quotes around a group such as "Sales, EMEA"'
            )
        group = found["quoted"] or (found["distinguished"] or found["plain"]).strip()
        if found["plain"] and "," in group:  # A group whose "=NAME" was forgotten looks the same.
            message = 'CEDARGATE_%s: "%s" is read as one group; if it is, put quotes around it'
            logger.warning(message, setting.upper(), group)
        pairs.append((group, found["name"].strip()))
        position = found.end()
    return pairs
