"""The record, in an output's XMP, of its sources and settings. A rerun compares it to skip finished work."""

import html
import json
import os
import re
from dataclasses import dataclass
from typing import Any

from nightrender.filesystem import restore_utf8
from nightrender.metadata.xmp import read_xmp_packet
from nightrender.version import __version__

RECORD_VERSION = 1
SOFTWARE = f"nightrender {__version__}"

_XMP_TEMPLATE = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:nightrender="urn:nightrender:record">
<nightrender:Record>{}</nightrender:Record>
</rdf:Description>
</rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>"""
#: Tools that edit metadata may turn the element into an attribute.
_RECORD_PATTERN = re.compile(rb'nightrender:Record(?:>([^<]*)<|="([^"]*)")')
#: A longer list of source names is not stored, so that the packet fits one JPEG segment.
_MAX_SOURCE_NAMES_LENGTH = 16384
#: The parameters that earlier releases did not store, with the values that their outputs count as having.
_ADDED_PARAMETERS = {
    "blacks": 0.0,
    "highlights": 0.0,
    "tint": 0.0,
    "lens": "auto",
    "align": "auto",
    "hdr": False,
    "color_space": "srgb",
}


@dataclass(frozen=True)
class Provenance:
    """It holds no directory names, which often reveal a location."""

    #: The file name of the first source.
    source: str
    #: A hash of the contents of all sources; empty if one was created in memory.
    digest: str
    #: All else that determines the output: settings, output options and the weights' fingerprint.
    render_parameters: dict[str, Any]
    #: For a merge, the file names of all sources, and of those that it left out.
    merged_sources: tuple[str, ...] = ()
    excluded_sources: tuple[str, ...] = ()
    version: int = RECORD_VERSION

    def to_xmp(self) -> bytes:
        stored: dict[str, Any] = {
            "source": restore_utf8(self.source),
            "digest": self.digest,
            "recipe": self.render_parameters,
            "version": self.version,
        }
        for key, names in {"sources": self.merged_sources, "left_out": self.excluded_sources}.items():
            stored_names = list(map(restore_utf8, names))
            if names and len(_escape_json(stored_names)) <= _MAX_SOURCE_NAMES_LENGTH:
                stored[key] = stored_names
        return _XMP_TEMPLATE.format(_escape_json(stored)).encode()

    def describe_difference(self, existing: Provenance) -> str | None:
        """Return how `existing` was made differently, such as "with other settings (wb)", or None."""
        if existing.version != self.version:
            return "by another release"
        if existing.digest != self.digest or not self.digest:
            is_merge = self.merged_sources or existing.merged_sources
            return "from other RAW files" if is_merge else "from another RAW file"
        expected, actual = (migrate_render_parameters(r.render_parameters) for r in (self, existing))
        changed = [key for key in expected | actual if expected.get(key) != actual.get(key)]
        return f"with other settings ({', '.join(changed)})" if changed else None


def migrate_render_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the render parameters of a record from any release as this release would store them."""
    return parameters | {key: value for key, value in _ADDED_PARAMETERS.items() if key not in parameters}


def read_provenance(path: str | os.PathLike[str]) -> Provenance | None:
    """Return the record in a file, or None if it has none or cannot be read."""
    try:
        match = _RECORD_PATTERN.search(read_xmp_packet(path))
        if match is None:
            return None
        stored = json.loads(html.unescape((match[1] or match[2] or b"").decode()))
        return Provenance(
            source=restore_utf8(str(stored["source"])),
            digest=str(stored["digest"]),
            render_parameters=dict(stored["recipe"]),
            merged_sources=tuple(map(str, stored.get("sources", ()))),
            excluded_sources=tuple(map(str, stored.get("left_out", ()))),
            version=stored["version"],
        )
    except OSError, ValueError, KeyError, TypeError, RecursionError:
        return None


def _escape_json(value: object) -> str:
    return html.escape(json.dumps(value), quote=False)
