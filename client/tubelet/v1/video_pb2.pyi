from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Codec(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CODEC_UNSPECIFIED: _ClassVar[Codec]
    CODEC_H264: _ClassVar[Codec]
    CODEC_HEVC: _ClassVar[Codec]
CODEC_UNSPECIFIED: Codec
CODEC_H264: Codec
CODEC_HEVC: Codec

class VideoFormat(_message.Message):
    __slots__ = ("codec", "extradata", "rotation", "mirrored", "pixel_aspect", "color_matrix", "full_range")
    CODEC_FIELD_NUMBER: _ClassVar[int]
    EXTRADATA_FIELD_NUMBER: _ClassVar[int]
    ROTATION_FIELD_NUMBER: _ClassVar[int]
    MIRRORED_FIELD_NUMBER: _ClassVar[int]
    PIXEL_ASPECT_FIELD_NUMBER: _ClassVar[int]
    COLOR_MATRIX_FIELD_NUMBER: _ClassVar[int]
    FULL_RANGE_FIELD_NUMBER: _ClassVar[int]
    codec: Codec
    extradata: bytes
    rotation: int
    mirrored: bool
    pixel_aspect: float
    color_matrix: int
    full_range: bool
    def __init__(self, codec: _Optional[_Union[Codec, str]] = ..., extradata: _Optional[bytes] = ..., rotation: _Optional[int] = ..., mirrored: _Optional[bool] = ..., pixel_aspect: _Optional[float] = ..., color_matrix: _Optional[int] = ..., full_range: _Optional[bool] = ...) -> None: ...

class VideoPacket(_message.Message):
    __slots__ = ("data", "keyframe", "decode_only", "format")
    DATA_FIELD_NUMBER: _ClassVar[int]
    KEYFRAME_FIELD_NUMBER: _ClassVar[int]
    DECODE_ONLY_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    keyframe: bool
    decode_only: bool
    format: VideoFormat
    def __init__(self, data: _Optional[bytes] = ..., keyframe: _Optional[bool] = ..., decode_only: _Optional[bool] = ..., format: _Optional[_Union[VideoFormat, _Mapping]] = ...) -> None: ...
