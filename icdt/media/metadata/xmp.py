"""Edit XMP packets. A packet that needs no change is preserved byte for byte."""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any
from xml.dom import XMLNS_NAMESPACE, minidom
from xml.parsers.expat import ExpatError

from icdt.media.metadata.thumbnails import remove_base64_images

RDF_NAMESPACE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
NOTE_NAMESPACE = "http://ns.adobe.com/xmp/note/"
# Properties that point at a part of the source file, by namespace and the start of their name.
STALE_PROPERTIES = {
    "http://ns.google.com/photos/1.0/camera/": ("MicroVideo", "MotionPhoto"),
    "http://ns.google.com/photos/1.0/container/": ("Directory",),
    "http://ns.google.com/photos/dd/1.0/device/": ("Container", "Cameras", "Profiles"),
    "http://ns.adobe.com/hdr-gain-map/1.0/": ("Version", "GainMap", "Gamma", "Offset", "HDR"),
    "http://ns.apple.com/HDRGainMap/1.0/": ("HDRGainMap",),
    "http://ns.adobe.com/xap/1.0/": ("Thumbnails",),
    "http://ns.google.com/photos/1.0/image/": ("Data", "Mime"),
    NOTE_NAMESPACE: ("HasExtendedXMP",),
}


def get_orientation(packet: bytes | None) -> int | None:
    orientation_match = re.search(rb'tiff:Orientation(?:="|>)(\d)', packet or b"")
    return int(orientation_match[1]) if orientation_match else None


def update_packet(packet: bytes, width: int, height: int) -> bytes:
    """Reset the orientation, set the size, and remove embedded images and stale references."""
    packet = remove_base64_images(packet)
    for names, value in (
        (b"tiff:Orientation", 1),
        (b"tiff:ImageWidth|exif:PixelXDimension", width),
        (b"tiff:ImageLength|exif:PixelYDimension", height),
    ):
        packet = re.sub(rb"""((?:%b)\s*(?:=\s*["']|>))\d+""" % names, rb"\g<1>%d" % value, packet)
    if not any(name.encode() in packet for names in STALE_PROPERTIES.values() for name in names):
        return packet
    try:
        return _remove_properties(packet, lambda _, node: _is_stale(node))
    except ExpatError:  # No other program can follow its pointers either.
        return packet


def remove_fields(packet: bytes, should_remove: Callable[[str, str], bool]) -> bytes | None:
    """`should_remove` gets each field's name and text, at any depth. Malformed XML gives None."""
    try:
        document = _parse_packet(packet)
    except ExpatError:
        return None
    for node in list(_iter_nodes(document.documentElement)):
        text = "".join(getattr(child, "data", "") for child in node.childNodes)
        is_field = node.namespaceURI != XMLNS_NAMESPACE and node is not document.documentElement
        if is_field and should_remove(node.localName, text):
            _remove_node(node)
    return _serialise_document(document)


def merge_packets(standard: bytes, extension: bytes) -> bytes:
    """Merge a JPEG's standard and extended XMP."""
    document = _parse_packet(standard)
    for description in _find_descriptions(_parse_packet(extension)):
        copy = document.importNode(description, True)
        for parent in (description.parentNode, description.ownerDocument.documentElement):
            for name, value in parent.attributes.items():
                if name.startswith("xmlns:") and not copy.hasAttribute(name):
                    copy.setAttribute(name, value)
        document.getElementsByTagNameNS(RDF_NAMESPACE, "RDF")[0].appendChild(copy)
    return _serialise_document(document)


def split_packet(packet: bytes, max_bytes: int) -> tuple[bytes, bytes, bytes]:
    """A packet within `max_bytes`, an extension with the largest properties, and its digest."""
    document = _parse_packet(packet)
    sizes = [len(_get_node_text(node).encode()) for node in _find_properties(document)]
    excess = len(_serialise_document(document)) + 1000 - max_bytes  # with room for the digest
    moved_indices = set()
    for index in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        moved_indices.add(index)
        if (excess := excess - sizes[index]) <= 0:
            break
    extension = _parse_packet(_remove_properties(packet, lambda i, _: i not in moved_indices))
    extension_bytes = extension.documentElement.toxml().encode()
    digest = hashlib.md5(extension_bytes, usedforsecurity=False).hexdigest().upper()
    standard = _parse_packet(_remove_properties(packet, lambda index, _: index in moved_indices))
    _find_descriptions(standard)[0].setAttribute("xmlns:xmpNote", NOTE_NAMESPACE)
    _find_descriptions(standard)[0].setAttribute("xmpNote:HasExtendedXMP", digest)
    return _serialise_document(standard), extension_bytes, digest.encode()


def _is_stale(node: Any) -> bool:
    return node.localName.startswith(STALE_PROPERTIES.get(node.namespaceURI, ()))


def _remove_properties(packet: bytes, should_remove: Callable[[int, Any], bool]) -> bytes:
    document = _parse_packet(packet)
    properties = enumerate(_find_properties(document))
    removed_nodes = [node for index, node in properties if should_remove(index, node)]
    for node in removed_nodes:
        _remove_node(node)
    for description in _find_descriptions(document):  # Some programs check only the namespace.
        used_namespaces = {node.namespaceURI for node in _iter_nodes(description)}
        for name, value in description.attributes.items():
            if name.startswith("xmlns:") and value in STALE_PROPERTIES.keys() - used_namespaces:
                description.removeAttribute(name)
    return _serialise_document(document) if removed_nodes else packet


def _remove_node(node: Any) -> None:
    if isinstance(node, minidom.Attr):
        node.ownerElement.removeAttributeNode(node)  # type: ignore[union-attr]
    else:
        node.parentNode.removeChild(node)


def _parse_packet(packet: bytes) -> Any:
    return minidom.parseString(packet.strip(b"\0 \r\n"))


def _serialise_document(document: Any) -> bytes:
    return "".join(node.toxml() for node in document.childNodes).encode()


def _find_descriptions(document: Any) -> list[Any]:
    all_descriptions = document.getElementsByTagNameNS(RDF_NAMESPACE, "Description")
    return [node for node in all_descriptions if node.parentNode.localName == "RDF"]


def _find_properties(document: Any) -> list[Any]:
    return [
        node
        for description in _find_descriptions(document)
        for node in (*description.attributes.values(), *description.childNodes)
        if node.namespaceURI not in (None, RDF_NAMESPACE, XMLNS_NAMESPACE)
    ]


def _iter_nodes(description: Any) -> Iterator[Any]:
    for element in (description, *description.getElementsByTagName("*")):
        yield from (element, *element.attributes.values())


def _get_node_text(node: Any) -> str:
    return node.value if isinstance(node, minidom.Attr) else node.toxml()
