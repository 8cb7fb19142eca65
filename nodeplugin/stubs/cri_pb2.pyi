from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class UpdateRequest(_message.Message):
    __slots__ = ("container_id", "linux")
    class Linux(_message.Message):
        __slots__ = ("cpu_quota", "cpuset_cpus")
        CPU_QUOTA_FIELD_NUMBER: _ClassVar[int]
        CPUSET_CPUS_FIELD_NUMBER: _ClassVar[int]
        cpu_quota: int
        cpuset_cpus: str
        def __init__(self, cpu_quota: _Optional[int] = ..., cpuset_cpus: _Optional[str] = ...) -> None: ...
    CONTAINER_ID_FIELD_NUMBER: _ClassVar[int]
    LINUX_FIELD_NUMBER: _ClassVar[int]
    container_id: str
    linux: UpdateRequest.Linux
    def __init__(self, container_id: _Optional[str] = ..., linux: _Optional[_Union[UpdateRequest.Linux, _Mapping]] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ("verbose",)
    VERBOSE_FIELD_NUMBER: _ClassVar[int]
    verbose: bool
    def __init__(self, verbose: bool = ...) -> None: ...

class StatusReply(_message.Message):
    __slots__ = ("info",)
    class InfoEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    INFO_FIELD_NUMBER: _ClassVar[int]
    info: _containers.ScalarMap[str, str]
    def __init__(self, info: _Optional[_Mapping[str, str]] = ...) -> None: ...

class VersionReply(_message.Message):
    __slots__ = ("runtime_name", "runtime_version")
    RUNTIME_NAME_FIELD_NUMBER: _ClassVar[int]
    RUNTIME_VERSION_FIELD_NUMBER: _ClassVar[int]
    runtime_name: str
    runtime_version: str
    def __init__(self, runtime_name: _Optional[str] = ..., runtime_version: _Optional[str] = ...) -> None: ...

class RuntimeConfigReply(_message.Message):
    __slots__ = ("linux",)
    class Linux(_message.Message):
        __slots__ = ("cgroup_driver",)
        CGROUP_DRIVER_FIELD_NUMBER: _ClassVar[int]
        cgroup_driver: int
        def __init__(self, cgroup_driver: _Optional[int] = ...) -> None: ...
    LINUX_FIELD_NUMBER: _ClassVar[int]
    linux: RuntimeConfigReply.Linux
    def __init__(self, linux: _Optional[_Union[RuntimeConfigReply.Linux, _Mapping]] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("filter",)
    class Filter(_message.Message):
        __slots__ = ("state",)
        class State(_message.Message):
            __slots__ = ("state",)
            STATE_FIELD_NUMBER: _ClassVar[int]
            state: int
            def __init__(self, state: _Optional[int] = ...) -> None: ...
        STATE_FIELD_NUMBER: _ClassVar[int]
        state: ListRequest.Filter.State
        def __init__(self, state: _Optional[_Union[ListRequest.Filter.State, _Mapping]] = ...) -> None: ...
    FILTER_FIELD_NUMBER: _ClassVar[int]
    filter: ListRequest.Filter
    def __init__(self, filter: _Optional[_Union[ListRequest.Filter, _Mapping]] = ...) -> None: ...

class ListReply(_message.Message):
    __slots__ = ("containers",)
    class Container(_message.Message):
        __slots__ = ("id", "labels")
        class LabelsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        ID_FIELD_NUMBER: _ClassVar[int]
        LABELS_FIELD_NUMBER: _ClassVar[int]
        id: str
        labels: _containers.ScalarMap[str, str]
        def __init__(self, id: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ...) -> None: ...
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[ListReply.Container]
    def __init__(self, containers: _Optional[_Iterable[_Union[ListReply.Container, _Mapping]]] = ...) -> None: ...
