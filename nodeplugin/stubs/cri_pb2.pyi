from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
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
