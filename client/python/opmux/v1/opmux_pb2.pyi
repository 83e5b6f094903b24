from google.protobuf import any_pb2 as _any_pb2
from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

ACCURACY_FAST: Accuracy
ACCURACY_UNSPECIFIED: Accuracy
DESCRIPTOR: _descriptor.FileDescriptor
DTYPE_BF16: Dtype
DTYPE_BOOL: Dtype
DTYPE_F16: Dtype
DTYPE_F32: Dtype
DTYPE_F64: Dtype
DTYPE_I16: Dtype
DTYPE_I32: Dtype
DTYPE_I64: Dtype
DTYPE_I8: Dtype
DTYPE_U8: Dtype
DTYPE_UNSPECIFIED: Dtype

class Error(_message.Message):
    __slots__ = ["code", "message", "nothing_ran", "op_index"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    NOTHING_RAN_FIELD_NUMBER: _ClassVar[int]
    OP_INDEX_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    nothing_ran: bool
    op_index: int
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., op_index: _Optional[int] = ..., nothing_ran: bool = ...) -> None: ...

class ExecuteBatchRequest(_message.Message):
    __slots__ = ["accuracy", "definitions", "device", "explain", "flush", "inputs", "ops", "outputs", "prepare", "priority", "readable"]
    ACCURACY_FIELD_NUMBER: _ClassVar[int]
    DEFINITIONS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    EXPLAIN_FIELD_NUMBER: _ClassVar[int]
    FLUSH_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    PREPARE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    READABLE_FIELD_NUMBER: _ClassVar[int]
    accuracy: Accuracy
    definitions: _containers.RepeatedCompositeFieldContainer[OpDefinition]
    device: str
    explain: bool
    flush: bool
    inputs: _containers.RepeatedCompositeFieldContainer[Tensor]
    ops: _containers.RepeatedCompositeFieldContainer[Op]
    outputs: _containers.RepeatedCompositeFieldContainer[Output]
    prepare: bytes
    priority: int
    readable: bool
    def __init__(self, inputs: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., ops: _Optional[_Iterable[_Union[Op, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[Output, _Mapping]]] = ..., device: _Optional[str] = ..., priority: _Optional[int] = ..., accuracy: _Optional[_Union[Accuracy, str]] = ..., readable: bool = ..., explain: bool = ..., definitions: _Optional[_Iterable[_Union[OpDefinition, _Mapping]]] = ..., flush: bool = ..., prepare: _Optional[bytes] = ...) -> None: ...

class ExecuteBatchResponse(_message.Message):
    __slots__ = ["prepared", "results", "stack", "steps", "versions", "warnings"]
    class VersionsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PREPARED_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    prepared: bool
    results: _containers.RepeatedCompositeFieldContainer[Result]
    stack: Stack
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    versions: _containers.ScalarMap[str, str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, results: _Optional[_Iterable[_Union[Result, _Mapping]]] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., warnings: _Optional[_Iterable[str]] = ..., versions: _Optional[_Mapping[str, str]] = ..., prepared: bool = ..., stack: _Optional[_Union[Stack, _Mapping]] = ...) -> None: ...

class ExecutePreparedRequest(_message.Message):
    __slots__ = ["data", "handle", "inputs", "outputs", "priority"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    data: _containers.RepeatedScalarFieldContainer[bytes]
    handle: bytes
    inputs: _containers.RepeatedCompositeFieldContainer[MovedSpan]
    outputs: _containers.RepeatedCompositeFieldContainer[MovedSpan]
    priority: int
    def __init__(self, handle: _Optional[bytes] = ..., data: _Optional[_Iterable[bytes]] = ..., inputs: _Optional[_Iterable[_Union[MovedSpan, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[MovedSpan, _Mapping]]] = ..., priority: _Optional[int] = ...) -> None: ...

class ExecutePreparedResponse(_message.Message):
    __slots__ = ["batch", "unknown_handle"]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_HANDLE_FIELD_NUMBER: _ClassVar[int]
    batch: ExecuteBatchResponse
    unknown_handle: bool
    def __init__(self, batch: _Optional[_Union[ExecuteBatchResponse, _Mapping]] = ..., unknown_handle: bool = ...) -> None: ...

class ExecuteStreamRequest(_message.Message):
    __slots__ = ["batch", "release", "resume"]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    batch: ExecuteBatchRequest
    release: _containers.RepeatedScalarFieldContainer[str]
    resume: bool
    def __init__(self, batch: _Optional[_Union[ExecuteBatchRequest, _Mapping]] = ..., release: _Optional[_Iterable[str]] = ..., resume: bool = ...) -> None: ...

class ExecuteStreamResponse(_message.Message):
    __slots__ = ["batch", "error"]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    batch: ExecuteBatchResponse
    error: Error
    def __init__(self, batch: _Optional[_Union[ExecuteBatchResponse, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class GetStatsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetStatsResponse(_message.Message):
    __slots__ = ["batcher", "clients", "daemon_version", "devices", "models", "open_streams", "ops", "recommendations", "registry", "shared_regions", "uptime_seconds"]
    class Batcher(_message.Message):
        __slots__ = ["batched_ops", "efficiency", "groups", "launches_saved", "mean_group_size", "unbatched_ops"]
        BATCHED_OPS_FIELD_NUMBER: _ClassVar[int]
        EFFICIENCY_FIELD_NUMBER: _ClassVar[int]
        GROUPS_FIELD_NUMBER: _ClassVar[int]
        LAUNCHES_SAVED_FIELD_NUMBER: _ClassVar[int]
        MEAN_GROUP_SIZE_FIELD_NUMBER: _ClassVar[int]
        UNBATCHED_OPS_FIELD_NUMBER: _ClassVar[int]
        batched_ops: int
        efficiency: float
        groups: int
        launches_saved: int
        mean_group_size: float
        unbatched_ops: int
        def __init__(self, groups: _Optional[int] = ..., batched_ops: _Optional[int] = ..., unbatched_ops: _Optional[int] = ..., mean_group_size: _Optional[float] = ..., efficiency: _Optional[float] = ..., launches_saved: _Optional[int] = ...) -> None: ...
    class Client(_message.Message):
        __slots__ = ["held_bytes", "name", "requests", "seconds"]
        HELD_BYTES_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        REQUESTS_FIELD_NUMBER: _ClassVar[int]
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        held_bytes: int
        name: str
        requests: int
        seconds: float
        def __init__(self, name: _Optional[str] = ..., requests: _Optional[int] = ..., seconds: _Optional[float] = ..., held_bytes: _Optional[int] = ...) -> None: ...
    class Device(_message.Message):
        __slots__ = ["description", "healthy", "memory_budget_bytes", "memory_used_bytes", "name", "queued", "utilization"]
        DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
        HEALTHY_FIELD_NUMBER: _ClassVar[int]
        MEMORY_BUDGET_BYTES_FIELD_NUMBER: _ClassVar[int]
        MEMORY_USED_BYTES_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        QUEUED_FIELD_NUMBER: _ClassVar[int]
        UTILIZATION_FIELD_NUMBER: _ClassVar[int]
        description: str
        healthy: bool
        memory_budget_bytes: int
        memory_used_bytes: int
        name: str
        queued: int
        utilization: float
        def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., healthy: bool = ..., utilization: _Optional[float] = ..., memory_used_bytes: _Optional[int] = ..., memory_budget_bytes: _Optional[int] = ..., queued: _Optional[int] = ...) -> None: ...
    class ModelUse(_message.Message):
        __slots__ = ["calls", "name", "queue_seconds", "rows", "run_seconds", "runs"]
        CALLS_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        QUEUE_SECONDS_FIELD_NUMBER: _ClassVar[int]
        ROWS_FIELD_NUMBER: _ClassVar[int]
        RUNS_FIELD_NUMBER: _ClassVar[int]
        RUN_SECONDS_FIELD_NUMBER: _ClassVar[int]
        calls: int
        name: str
        queue_seconds: float
        rows: int
        run_seconds: float
        runs: int
        def __init__(self, name: _Optional[str] = ..., calls: _Optional[int] = ..., rows: _Optional[int] = ..., runs: _Optional[int] = ..., queue_seconds: _Optional[float] = ..., run_seconds: _Optional[float] = ...) -> None: ...
    class OpUse(_message.Message):
        __slots__ = ["approximations", "bytes", "elements", "executions", "op", "predicted_seconds_per_element", "seconds", "strategies"]
        class StrategiesEntry(_message.Message):
            __slots__ = ["key", "value"]
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: int
            def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
        APPROXIMATIONS_FIELD_NUMBER: _ClassVar[int]
        BYTES_FIELD_NUMBER: _ClassVar[int]
        ELEMENTS_FIELD_NUMBER: _ClassVar[int]
        EXECUTIONS_FIELD_NUMBER: _ClassVar[int]
        OP_FIELD_NUMBER: _ClassVar[int]
        PREDICTED_SECONDS_PER_ELEMENT_FIELD_NUMBER: _ClassVar[int]
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        STRATEGIES_FIELD_NUMBER: _ClassVar[int]
        approximations: int
        bytes: int
        elements: int
        executions: int
        op: str
        predicted_seconds_per_element: float
        seconds: float
        strategies: _containers.ScalarMap[str, int]
        def __init__(self, op: _Optional[str] = ..., executions: _Optional[int] = ..., elements: _Optional[int] = ..., bytes: _Optional[int] = ..., seconds: _Optional[float] = ..., strategies: _Optional[_Mapping[str, int]] = ..., approximations: _Optional[int] = ..., predicted_seconds_per_element: _Optional[float] = ...) -> None: ...
    class Registry(_message.Message):
        __slots__ = ["cache_hits", "cache_misses", "op_lookups"]
        CACHE_HITS_FIELD_NUMBER: _ClassVar[int]
        CACHE_MISSES_FIELD_NUMBER: _ClassVar[int]
        OP_LOOKUPS_FIELD_NUMBER: _ClassVar[int]
        cache_hits: int
        cache_misses: int
        op_lookups: int
        def __init__(self, op_lookups: _Optional[int] = ..., cache_hits: _Optional[int] = ..., cache_misses: _Optional[int] = ...) -> None: ...
    BATCHER_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    DAEMON_VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    OPEN_STREAMS_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    RECOMMENDATIONS_FIELD_NUMBER: _ClassVar[int]
    REGISTRY_FIELD_NUMBER: _ClassVar[int]
    SHARED_REGIONS_FIELD_NUMBER: _ClassVar[int]
    UPTIME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    batcher: GetStatsResponse.Batcher
    clients: _containers.RepeatedCompositeFieldContainer[GetStatsResponse.Client]
    daemon_version: str
    devices: _containers.RepeatedCompositeFieldContainer[GetStatsResponse.Device]
    models: _containers.RepeatedCompositeFieldContainer[GetStatsResponse.ModelUse]
    open_streams: int
    ops: _containers.RepeatedCompositeFieldContainer[GetStatsResponse.OpUse]
    recommendations: _containers.RepeatedScalarFieldContainer[str]
    registry: GetStatsResponse.Registry
    shared_regions: int
    uptime_seconds: float
    def __init__(self, registry: _Optional[_Union[GetStatsResponse.Registry, _Mapping]] = ..., batcher: _Optional[_Union[GetStatsResponse.Batcher, _Mapping]] = ..., ops: _Optional[_Iterable[_Union[GetStatsResponse.OpUse, _Mapping]]] = ..., devices: _Optional[_Iterable[_Union[GetStatsResponse.Device, _Mapping]]] = ..., open_streams: _Optional[int] = ..., shared_regions: _Optional[int] = ..., recommendations: _Optional[_Iterable[str]] = ..., daemon_version: _Optional[str] = ..., clients: _Optional[_Iterable[_Union[GetStatsResponse.Client, _Mapping]]] = ..., uptime_seconds: _Optional[float] = ..., models: _Optional[_Iterable[_Union[GetStatsResponse.ModelUse, _Mapping]]] = ...) -> None: ...

class InputType(_message.Message):
    __slots__ = ["dims", "dtype", "rank"]
    class Dim(_message.Message):
        __slots__ = ["name", "size"]
        NAME_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        name: str
        size: int
        def __init__(self, size: _Optional[int] = ..., name: _Optional[str] = ...) -> None: ...
    DIMS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    dims: _containers.RepeatedCompositeFieldContainer[InputType.Dim]
    dtype: Dtype
    rank: int
    def __init__(self, dtype: _Optional[_Union[Dtype, str]] = ..., rank: _Optional[int] = ..., dims: _Optional[_Iterable[_Union[InputType.Dim, _Mapping]]] = ...) -> None: ...

class ListOpsRequest(_message.Message):
    __slots__ = ["name"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ListOpsResponse(_message.Message):
    __slots__ = ["ops"]
    OPS_FIELD_NUMBER: _ClassVar[int]
    ops: _containers.RepeatedCompositeFieldContainer[OpInfo]
    def __init__(self, ops: _Optional[_Iterable[_Union[OpInfo, _Mapping]]] = ...) -> None: ...

class LoadModelRequest(_message.Message):
    __slots__ = ["data", "header", "shared"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    header: ModelHeader
    shared: SharedSpan
    def __init__(self, header: _Optional[_Union[ModelHeader, _Mapping]] = ..., data: _Optional[bytes] = ..., shared: _Optional[_Union[SharedSpan, _Mapping]] = ...) -> None: ...

class LoadModelResponse(_message.Message):
    __slots__ = ["error", "external_data", "highest_version", "piece_bytes", "replaced_version", "version"]
    class FileRange(_message.Message):
        __slots__ = ["location", "offset", "size"]
        LOCATION_FIELD_NUMBER: _ClassVar[int]
        OFFSET_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        location: bytes
        offset: int
        size: int
        def __init__(self, location: _Optional[bytes] = ..., offset: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...
    ERROR_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_DATA_FIELD_NUMBER: _ClassVar[int]
    HIGHEST_VERSION_FIELD_NUMBER: _ClassVar[int]
    PIECE_BYTES_FIELD_NUMBER: _ClassVar[int]
    REPLACED_VERSION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    error: Error
    external_data: _containers.RepeatedCompositeFieldContainer[LoadModelResponse.FileRange]
    highest_version: str
    piece_bytes: int
    replaced_version: str
    version: str
    def __init__(self, external_data: _Optional[_Iterable[_Union[LoadModelResponse.FileRange, _Mapping]]] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., piece_bytes: _Optional[int] = ..., version: _Optional[str] = ..., highest_version: _Optional[str] = ..., replaced_version: _Optional[str] = ...) -> None: ...

class ModelHeader(_message.Message):
    __slots__ = ["definition", "least_patch", "onnx_bytes", "update", "weights"]
    DEFINITION_FIELD_NUMBER: _ClassVar[int]
    LEAST_PATCH_FIELD_NUMBER: _ClassVar[int]
    ONNX_BYTES_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    definition: OpDefinition
    least_patch: int
    onnx_bytes: int
    update: bool
    weights: _containers.RepeatedCompositeFieldContainer[Tensor]
    def __init__(self, definition: _Optional[_Union[OpDefinition, _Mapping]] = ..., weights: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., onnx_bytes: _Optional[int] = ..., update: bool = ..., least_patch: _Optional[int] = ...) -> None: ...

class MovedSpan(_message.Message):
    __slots__ = ["index", "span"]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SPAN_FIELD_NUMBER: _ClassVar[int]
    index: int
    span: SharedSpan
    def __init__(self, index: _Optional[int] = ..., span: _Optional[_Union[SharedSpan, _Mapping]] = ...) -> None: ...

class NothingRan(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Op(_message.Message):
    __slots__ = ["attr_tensors", "attrs", "device", "inputs", "label", "op", "outputs", "version"]
    class AttrTensorsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ATTRS_FIELD_NUMBER: _ClassVar[int]
    ATTR_TENSORS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    attr_tensors: _containers.ScalarMap[str, str]
    attrs: _struct_pb2.Struct
    device: str
    inputs: _containers.RepeatedScalarFieldContainer[str]
    label: str
    op: str
    outputs: _containers.RepeatedScalarFieldContainer[str]
    version: str
    def __init__(self, op: _Optional[str] = ..., inputs: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Iterable[str]] = ..., attrs: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., version: _Optional[str] = ..., device: _Optional[str] = ..., attr_tensors: _Optional[_Mapping[str, str]] = ..., label: _Optional[str] = ...) -> None: ...

class OpDefinition(_message.Message):
    __slots__ = ["body", "constants", "deprecation", "doc", "input_types", "inputs", "name", "output_types", "outputs", "version"]
    BODY_FIELD_NUMBER: _ClassVar[int]
    CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    DEPRECATION_FIELD_NUMBER: _ClassVar[int]
    DOC_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    INPUT_TYPES_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TYPES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    body: _containers.RepeatedCompositeFieldContainer[Op]
    constants: _containers.RepeatedCompositeFieldContainer[Tensor]
    deprecation: str
    doc: str
    input_types: _containers.RepeatedCompositeFieldContainer[InputType]
    inputs: _containers.RepeatedScalarFieldContainer[str]
    name: str
    output_types: _containers.RepeatedCompositeFieldContainer[InputType]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    version: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., inputs: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Iterable[str]] = ..., body: _Optional[_Iterable[_Union[Op, _Mapping]]] = ..., constants: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., doc: _Optional[str] = ..., deprecation: _Optional[str] = ..., input_types: _Optional[_Iterable[_Union[InputType, _Mapping]]] = ..., output_types: _Optional[_Iterable[_Union[InputType, _Mapping]]] = ...) -> None: ...

class OpInfo(_message.Message):
    __slots__ = ["associative", "attrs", "broadcasts", "category", "commutative", "complexity", "deprecation", "doc", "inputs", "kernels", "name", "outputs", "version", "weight_bytes"]
    class Arg(_message.Message):
        __slots__ = ["name", "optional", "type", "variadic"]
        NAME_FIELD_NUMBER: _ClassVar[int]
        OPTIONAL_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        VARIADIC_FIELD_NUMBER: _ClassVar[int]
        name: str
        optional: bool
        type: InputType
        variadic: bool
        def __init__(self, name: _Optional[str] = ..., optional: bool = ..., variadic: bool = ..., type: _Optional[_Union[InputType, _Mapping]] = ...) -> None: ...
    class Attr(_message.Message):
        __slots__ = ["default_value", "doc", "name", "required", "type"]
        DEFAULT_VALUE_FIELD_NUMBER: _ClassVar[int]
        DOC_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        REQUIRED_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        default_value: _struct_pb2.Value
        doc: str
        name: str
        required: bool
        type: str
        def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., required: bool = ..., default_value: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., doc: _Optional[str] = ...) -> None: ...
    class Kernel(_message.Message):
        __slots__ = ["backend", "dtypes"]
        BACKEND_FIELD_NUMBER: _ClassVar[int]
        DTYPES_FIELD_NUMBER: _ClassVar[int]
        backend: str
        dtypes: _containers.RepeatedScalarFieldContainer[Dtype]
        def __init__(self, backend: _Optional[str] = ..., dtypes: _Optional[_Iterable[_Union[Dtype, str]]] = ...) -> None: ...
    ASSOCIATIVE_FIELD_NUMBER: _ClassVar[int]
    ATTRS_FIELD_NUMBER: _ClassVar[int]
    BROADCASTS_FIELD_NUMBER: _ClassVar[int]
    CATEGORY_FIELD_NUMBER: _ClassVar[int]
    COMMUTATIVE_FIELD_NUMBER: _ClassVar[int]
    COMPLEXITY_FIELD_NUMBER: _ClassVar[int]
    DEPRECATION_FIELD_NUMBER: _ClassVar[int]
    DOC_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_BYTES_FIELD_NUMBER: _ClassVar[int]
    associative: bool
    attrs: _containers.RepeatedCompositeFieldContainer[OpInfo.Attr]
    broadcasts: bool
    category: str
    commutative: bool
    complexity: str
    deprecation: str
    doc: str
    inputs: _containers.RepeatedCompositeFieldContainer[OpInfo.Arg]
    kernels: _containers.RepeatedCompositeFieldContainer[OpInfo.Kernel]
    name: str
    outputs: _containers.RepeatedCompositeFieldContainer[OpInfo.Arg]
    version: str
    weight_bytes: int
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., category: _Optional[str] = ..., doc: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[OpInfo.Arg, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[OpInfo.Arg, _Mapping]]] = ..., attrs: _Optional[_Iterable[_Union[OpInfo.Attr, _Mapping]]] = ..., kernels: _Optional[_Iterable[_Union[OpInfo.Kernel, _Mapping]]] = ..., deprecation: _Optional[str] = ..., broadcasts: bool = ..., commutative: bool = ..., associative: bool = ..., complexity: _Optional[str] = ..., weight_bytes: _Optional[int] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ["keep", "name", "shared"]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    keep: bool
    name: str
    shared: SharedSpan
    def __init__(self, name: _Optional[str] = ..., shared: _Optional[_Union[SharedSpan, _Mapping]] = ..., keep: bool = ...) -> None: ...

class RegisterOpRequest(_message.Message):
    __slots__ = ["definition"]
    DEFINITION_FIELD_NUMBER: _ClassVar[int]
    definition: OpDefinition
    def __init__(self, definition: _Optional[_Union[OpDefinition, _Mapping]] = ...) -> None: ...

class RegisterOpResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ResetStatsRequest(_message.Message):
    __slots__ = ["clear_caches"]
    CLEAR_CACHES_FIELD_NUMBER: _ClassVar[int]
    clear_caches: bool
    def __init__(self, clear_caches: bool = ...) -> None: ...

class ResetStatsResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Result(_message.Message):
    __slots__ = ["error", "name", "tensor"]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    error: Error
    name: str
    tensor: Tensor
    def __init__(self, name: _Optional[str] = ..., tensor: _Optional[_Union[Tensor, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class SharedSpan(_message.Message):
    __slots__ = ["offset", "region", "size"]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    offset: int
    region: int
    size: int
    def __init__(self, region: _Optional[int] = ..., offset: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...

class Stack(_message.Message):
    __slots__ = ["calls", "obstacle", "row_axes", "rows"]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    OBSTACLE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    ROW_AXES_FIELD_NUMBER: _ClassVar[int]
    calls: int
    obstacle: str
    row_axes: _containers.RepeatedScalarFieldContainer[int]
    rows: int
    def __init__(self, calls: _Optional[int] = ..., rows: _Optional[int] = ..., row_axes: _Optional[_Iterable[int]] = ..., obstacle: _Optional[str] = ...) -> None: ...

class StatusDetails(_message.Message):
    __slots__ = ["code", "details", "message"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    details: _containers.RepeatedCompositeFieldContainer[_any_pb2.Any]
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., details: _Optional[_Iterable[_Union[_any_pb2.Any, _Mapping]]] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ["approximate", "device", "group_size", "nodes", "op_indexes", "ops", "queue_seconds", "run_seconds", "strategy"]
    APPROXIMATE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    GROUP_SIZE_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    OP_INDEXES_FIELD_NUMBER: _ClassVar[int]
    QUEUE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RUN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    approximate: bool
    device: str
    group_size: int
    nodes: _containers.RepeatedScalarFieldContainer[str]
    op_indexes: _containers.RepeatedScalarFieldContainer[int]
    ops: _containers.RepeatedScalarFieldContainer[str]
    queue_seconds: float
    run_seconds: float
    strategy: str
    def __init__(self, op_indexes: _Optional[_Iterable[int]] = ..., ops: _Optional[_Iterable[str]] = ..., device: _Optional[str] = ..., strategy: _Optional[str] = ..., approximate: bool = ..., group_size: _Optional[int] = ..., queue_seconds: _Optional[float] = ..., run_seconds: _Optional[float] = ..., nodes: _Optional[_Iterable[str]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ["data", "dtype", "floats", "ints", "name", "shape", "shared"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    INTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    dtype: Dtype
    floats: _containers.RepeatedScalarFieldContainer[float]
    ints: _containers.RepeatedScalarFieldContainer[int]
    name: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    shared: SharedSpan
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[Dtype, str]] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., floats: _Optional[_Iterable[float]] = ..., ints: _Optional[_Iterable[int]] = ..., shared: _Optional[_Union[SharedSpan, _Mapping]] = ...) -> None: ...

class UnregisterOpRequest(_message.Message):
    __slots__ = ["name", "version"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class UnregisterOpResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Dtype(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Accuracy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
