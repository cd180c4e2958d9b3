"""All decoding, rotation, colour and drawing: for the SDK, the server and training alike."""

from tubelet.media.decoder import Decoded, PacketDecoder
from tubelet.media.drawing import annotate
from tubelet.media.find import find_sources, open_source
from tubelet.media.images import decode_image, read_image
from tubelet.media.render import Renderer
from tubelet.media.source import Outgoing, Source, SourceFrame

__all__ = [
    "Decoded",
    "Outgoing",
    "PacketDecoder",
    "Renderer",
    "Source",
    "SourceFrame",
    "annotate",
    "decode_image",
    "find_sources",
    "open_source",
    "read_image",
]
