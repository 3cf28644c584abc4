"""Values behind a `void *` whose type depends on an attribute or a handle type."""

from __future__ import annotations

import re
from typing import Any

from . import _kinds as kinds
from ._memory import Block, pointer_to
from ._types import Types

# By the enumerator's name in capitals, without underscores. The first match counts, and the default is `int`.
_TYPES = {
    "POINTERATTRIBUTECONTEXT": "CUcontext",
    "POINTERATTRIBUTE(DEVICEPOINTER|RANGESTARTADDR|MAPPINGBASEADDR)": "CUdeviceptr",
    "POINTERATTRIBUTEP2PTOKENS": "CUDA_POINTER_ATTRIBUTE_P2P_TOKENS",
    "POINTERATTRIBUTEMEMPOOLHANDLE": "CUmemoryPool",
    "POINTERATTRIBUTE(HOSTPOINTER|BUFFERID|RANGESIZE|MAPPINGSIZE|MEMORYBLOCKID)": "uint64_t",
    "POINTERATTRIBUTE(SYNCMEMOPS|ISMANAGED|ISLEGACYCUDAIPCCAPABLE|MAPPED|ISHWDECOMPRESSCAPABLE)": "bool",
    "RELEASETHRESHOLD|MEM(CURRENT|HIGH)|MAXPOOLSIZE": "cuuint64_t",
    "ACCESSEDBY": "int[]",
    "HANDLETYPEWIN32(KMT)?": "void *",
    "^CUMEMHANDLETYPEFABRIC": "CUmemFabricHandle",
    "^CUDAMEMHANDLETYPEFABRIC": "cudaMemFabricHandle_t",
    "LOGICALENDPOINTIPCHANDLETYPE.*": "CUlogicalEndpointFabricHandle",
    "COREDUMP(FILE|PIPE)": "char[]",
    "COREDUMPGENERATIONFLAGS": "unsigned int",
    "COREDUMP.*": "bool",
}
_PATH_BYTES = 1024


class Attribute:
    """Memory for one value. `size` is the number of bytes that the caller says it has, if the call asks."""

    def __init__(self, types: Types, selector: kinds.Enumerated, which: Any, size: int = 0) -> None:
        name = selector.members[selector.argument(which).value].name.upper().replace("_", "")
        text = next((text for pattern, text in _TYPES.items() if re.search(f"({pattern})$", name)), "int")
        self.kind: kinds.Kind
        if text == "char[]":
            self.kind = kinds.Bytes(_PATH_BYTES, is_name=True)
        else:
            self.kind = types.kind(text.replace("[]", f"[{size // 4}]"))
        self.size = self.kind.size
        # With room to spare: C writes some booleans as `int`, and may know attributes that are not listed.
        self.block = Block(max(self.size, size, 128))
        self.pointer = pointer_to(self.block.address, self.block)

    def set(self, value: Any) -> Attribute:
        self.kind.store(self.block.address, value, self.block)
        if isinstance(value, bytes):
            self.size = len(value)
        return self

    def get(self) -> Any:
        return self.kind.load(self.block.address, self.block)
