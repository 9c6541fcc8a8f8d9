"""XML as ElementTree reads it, with tags stripped of their namespaces."""

from pathlib import Path
from xml.etree import ElementTree

from resect.runtime.errors import InputError

_MAX_BYTES = 200_000_000


def read_xml(path: Path, root_tag: str) -> ElementTree.Element:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path} is larger than the {_MAX_BYTES // 10**6} MB that an XML file may be")
        root = ElementTree.fromstring(path.read_bytes().lstrip(b" \t\r\n"))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not well-formed XML: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag != root_tag:
        raise InputError(f"{path} holds <{root.tag[:40]}>, not <{root_tag}>")
    return root
