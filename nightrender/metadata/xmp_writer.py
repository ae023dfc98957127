"""Building and extending XMP packets."""

import html
import re

_EMPTY_PACKET = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
</rdf:RDF>
</x:xmpmeta>"""
_RDF_START_TAG = re.compile(rb"<rdf:RDF[^>]*>")
_NAMESPACES = {
    "aux": "http://ns.adobe.com/exif/1.0/aux/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "hdrgm": "http://ns.adobe.com/hdr-gain-map/1.0/",
    "Container": "http://ns.google.com/photos/1.0/container/",
    "Item": "http://ns.google.com/photos/1.0/container/item/",
    "nightrender": "urn:nightrender:record",
}


def add_xmp_properties(packet: bytes | None, properties: dict[str, str], elements: str = "") -> bytes:
    """Return `packet` with one more rdf:Description, placed first.

    Args:
        packet: An XMP packet, or None for a new one.
        properties: Values by prefixed name, such as "hdrgm:Version". They are written as attributes.
        elements: XML for structured properties.
    """
    packet = packet or _EMPTY_PACKET
    names = " ".join([*properties, elements])
    attributes = {f"xmlns:{prefix}": uri for prefix, uri in _NAMESPACES.items() if f"{prefix}:" in names}
    text = "".join(f' {name}="{html.escape(value)}"' for name, value in (attributes | properties).items())
    description = f'\n<rdf:Description rdf:about=""{text}>{elements}</rdf:Description>'.encode()
    return _RDF_START_TAG.sub(lambda start_tag: start_tag[0] + description, packet, count=1)
