from tubelet.v1 import video_pb2 as _video_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MODE_UNSPECIFIED: _ClassVar[Mode]
    MODE_ARCHIVE: _ClassVar[Mode]
    MODE_LIVE: _ClassVar[Mode]

class Temporal(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TEMPORAL_UNSPECIFIED: _ClassVar[Temporal]
    TEMPORAL_OFF: _ClassVar[Temporal]
    TEMPORAL_CHAINS: _ClassVar[Temporal]
    TEMPORAL_BRIDGED: _ClassVar[Temporal]

class Reweight(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REWEIGHT_UNSPECIFIED: _ClassVar[Reweight]
    REWEIGHT_AVG: _ClassVar[Reweight]
    REWEIGHT_MAX: _ClassVar[Reweight]

class Speed(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SPEED_UNSPECIFIED: _ClassVar[Speed]
    SPEED_EXACT: _ClassVar[Speed]
    SPEED_BALANCED: _ClassVar[Speed]
    SPEED_FAST: _ClassVar[Speed]

class FrameStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FRAME_STATUS_UNSPECIFIED: _ClassVar[FrameStatus]
    FRAME_STATUS_OK: _ClassVar[FrameStatus]
    FRAME_STATUS_INVALID: _ClassVar[FrameStatus]
    FRAME_STATUS_DROPPED: _ClassVar[FrameStatus]
MODE_UNSPECIFIED: Mode
MODE_ARCHIVE: Mode
MODE_LIVE: Mode
TEMPORAL_UNSPECIFIED: Temporal
TEMPORAL_OFF: Temporal
TEMPORAL_CHAINS: Temporal
TEMPORAL_BRIDGED: Temporal
REWEIGHT_UNSPECIFIED: Reweight
REWEIGHT_AVG: Reweight
REWEIGHT_MAX: Reweight
SPEED_UNSPECIFIED: Speed
SPEED_EXACT: Speed
SPEED_BALANCED: Speed
SPEED_FAST: Speed
FRAME_STATUS_UNSPECIFIED: FrameStatus
FRAME_STATUS_OK: FrameStatus
FRAME_STATUS_INVALID: FrameStatus
FRAME_STATUS_DROPPED: FrameStatus

class StreamRequest(_message.Message):
    __slots__ = ("config", "frames")
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    config: SessionConfig
    frames: _containers.RepeatedCompositeFieldContainer[Frame]
    def __init__(self, config: _Optional[_Union[SessionConfig, _Mapping]] = ..., frames: _Optional[_Iterable[_Union[Frame, _Mapping]]] = ...) -> None: ...

class StreamResponse(_message.Message):
    __slots__ = ("session", "results")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    session: Session
    results: _containers.RepeatedCompositeFieldContainer[FrameResult]
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ..., results: _Optional[_Iterable[_Union[FrameResult, _Mapping]]] = ...) -> None: ...

class DetectRequest(_message.Message):
    __slots__ = ("model", "frame", "selection")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    model: str
    frame: Frame
    selection: Selection
    def __init__(self, model: _Optional[str] = ..., frame: _Optional[_Union[Frame, _Mapping]] = ..., selection: _Optional[_Union[Selection, _Mapping]] = ...) -> None: ...

class DetectResponse(_message.Message):
    __slots__ = ("result", "classes", "model_sha256")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    MODEL_SHA256_FIELD_NUMBER: _ClassVar[int]
    result: FrameResult
    classes: _containers.RepeatedScalarFieldContainer[str]
    model_sha256: str
    def __init__(self, result: _Optional[_Union[FrameResult, _Mapping]] = ..., classes: _Optional[_Iterable[str]] = ..., model_sha256: _Optional[str] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models", "server_version")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    SERVER_VERSION_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    server_version: str
    def __init__(self, models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ..., server_version: _Optional[str] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "sha256", "classes", "device", "min_size", "max_size", "architecture", "needs_proposals")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    MIN_SIZE_FIELD_NUMBER: _ClassVar[int]
    MAX_SIZE_FIELD_NUMBER: _ClassVar[int]
    ARCHITECTURE_FIELD_NUMBER: _ClassVar[int]
    NEEDS_PROPOSALS_FIELD_NUMBER: _ClassVar[int]
    name: str
    sha256: str
    classes: _containers.RepeatedScalarFieldContainer[str]
    device: str
    min_size: int
    max_size: int
    architecture: str
    needs_proposals: bool
    def __init__(self, name: _Optional[str] = ..., sha256: _Optional[str] = ..., classes: _Optional[_Iterable[str]] = ..., device: _Optional[str] = ..., min_size: _Optional[int] = ..., max_size: _Optional[int] = ..., architecture: _Optional[str] = ..., needs_proposals: _Optional[bool] = ...) -> None: ...

class SessionConfig(_message.Message):
    __slots__ = ("model", "source", "mode", "temporal", "reweight", "lookahead_frames", "lookahead_all", "selection", "resume", "speed")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    TEMPORAL_FIELD_NUMBER: _ClassVar[int]
    REWEIGHT_FIELD_NUMBER: _ClassVar[int]
    LOOKAHEAD_FRAMES_FIELD_NUMBER: _ClassVar[int]
    LOOKAHEAD_ALL_FIELD_NUMBER: _ClassVar[int]
    SELECTION_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    SPEED_FIELD_NUMBER: _ClassVar[int]
    model: str
    source: str
    mode: Mode
    temporal: Temporal
    reweight: Reweight
    lookahead_frames: int
    lookahead_all: bool
    selection: Selection
    resume: Resume
    speed: Speed
    def __init__(self, model: _Optional[str] = ..., source: _Optional[str] = ..., mode: _Optional[_Union[Mode, str]] = ..., temporal: _Optional[_Union[Temporal, str]] = ..., reweight: _Optional[_Union[Reweight, str]] = ..., lookahead_frames: _Optional[int] = ..., lookahead_all: _Optional[bool] = ..., selection: _Optional[_Union[Selection, _Mapping]] = ..., resume: _Optional[_Union[Resume, _Mapping]] = ..., speed: _Optional[_Union[Speed, str]] = ...) -> None: ...

class Selection(_message.Message):
    __slots__ = ("min_score", "classes", "class_min_scores", "candidates")
    class ClassMinScoresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    MIN_SCORE_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    CLASS_MIN_SCORES_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    min_score: float
    classes: _containers.RepeatedScalarFieldContainer[str]
    class_min_scores: _containers.ScalarMap[str, float]
    candidates: bool
    def __init__(self, min_score: _Optional[float] = ..., classes: _Optional[_Iterable[str]] = ..., class_min_scores: _Optional[_Mapping[str, float]] = ..., candidates: _Optional[bool] = ...) -> None: ...

class Resume(_message.Message):
    __slots__ = ("recent", "next_track")
    RECENT_FIELD_NUMBER: _ClassVar[int]
    NEXT_TRACK_FIELD_NUMBER: _ClassVar[int]
    recent: _containers.RepeatedCompositeFieldContainer[FrameResult]
    next_track: int
    def __init__(self, recent: _Optional[_Iterable[_Union[FrameResult, _Mapping]]] = ..., next_track: _Optional[int] = ...) -> None: ...

class Session(_message.Message):
    __slots__ = ("id", "model", "config")
    ID_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    id: str
    model: Model
    config: SessionConfig
    def __init__(self, id: _Optional[str] = ..., model: _Optional[_Union[Model, _Mapping]] = ..., config: _Optional[_Union[SessionConfig, _Mapping]] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("number", "time", "image", "raw", "packet", "proposals")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    PACKET_FIELD_NUMBER: _ClassVar[int]
    PROPOSALS_FIELD_NUMBER: _ClassVar[int]
    number: int
    time: float
    image: bytes
    raw: RawImage
    packet: _video_pb2.VideoPacket
    proposals: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, number: _Optional[int] = ..., time: _Optional[float] = ..., image: _Optional[bytes] = ..., raw: _Optional[_Union[RawImage, _Mapping]] = ..., packet: _Optional[_Union[_video_pb2.VideoPacket, _Mapping]] = ..., proposals: _Optional[_Iterable[float]] = ...) -> None: ...

class RawImage(_message.Message):
    __slots__ = ("width", "height", "rgb")
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    RGB_FIELD_NUMBER: _ClassVar[int]
    width: int
    height: int
    rgb: bytes
    def __init__(self, width: _Optional[int] = ..., height: _Optional[int] = ..., rgb: _Optional[bytes] = ...) -> None: ...

class FrameResult(_message.Message):
    __slots__ = ("number", "time", "width", "height", "status", "error", "detections", "timing")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    DETECTIONS_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    number: int
    time: float
    width: int
    height: int
    status: FrameStatus
    error: str
    detections: Detections
    timing: Timing
    def __init__(self, number: _Optional[int] = ..., time: _Optional[float] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., status: _Optional[_Union[FrameStatus, str]] = ..., error: _Optional[str] = ..., detections: _Optional[_Union[Detections, _Mapping]] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ...) -> None: ...

class Detections(_message.Message):
    __slots__ = ("boxes", "scores", "class_ids", "tracks", "interpolated")
    BOXES_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    CLASS_IDS_FIELD_NUMBER: _ClassVar[int]
    TRACKS_FIELD_NUMBER: _ClassVar[int]
    INTERPOLATED_FIELD_NUMBER: _ClassVar[int]
    boxes: _containers.RepeatedScalarFieldContainer[float]
    scores: _containers.RepeatedScalarFieldContainer[float]
    class_ids: _containers.RepeatedScalarFieldContainer[int]
    tracks: _containers.RepeatedScalarFieldContainer[int]
    interpolated: _containers.RepeatedScalarFieldContainer[bool]
    def __init__(self, boxes: _Optional[_Iterable[float]] = ..., scores: _Optional[_Iterable[float]] = ..., class_ids: _Optional[_Iterable[int]] = ..., tracks: _Optional[_Iterable[int]] = ..., interpolated: _Optional[_Iterable[bool]] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ("decode", "queue", "inference", "temporal", "lookahead", "total")
    DECODE_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    INFERENCE_FIELD_NUMBER: _ClassVar[int]
    TEMPORAL_FIELD_NUMBER: _ClassVar[int]
    LOOKAHEAD_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    decode: float
    queue: float
    inference: float
    temporal: float
    lookahead: float
    total: float
    def __init__(self, decode: _Optional[float] = ..., queue: _Optional[float] = ..., inference: _Optional[float] = ..., temporal: _Optional[float] = ..., lookahead: _Optional[float] = ..., total: _Optional[float] = ...) -> None: ...
