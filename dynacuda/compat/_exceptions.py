"""Where a C declaration does not say how `cuda.bindings` presents a parameter.

The rule: a pointer that is neither `const` nor `void *` is an output. It is no Python parameter, and follows
the status in the returned tuple. This file has the exceptions. `_parameters.py` gives each role its meaning.
"""

from __future__ import annotations

import re

RENAMED = {"type": "typename", "len": "length", "format": "pformat", "bytes": "numbytes"}
RENAMED |= {"from": "from_", "input": "input_"}

COUNT = r"(num|pNum|nb)(?!\w*Levels)[A-Z]\w*|count"
# Pointers to one struct. Any other pointer in a function that has a count is a list of that length.
SINGLE = r"(p?[nN]ode|p?[cC]opy|p?[mM]emset)Params|input"

# Roles that a name has in every function.
_BY_NAME = {
    "input": "options jitOptions libraryOptions dsts srcs sizes attrs attrsIdxs opList op paramArray"
    " mapInfoList dptrs prefetchLocs prefetchLocIdxs dataSizes launchParamsList resources groupParams args"
    " ctxCreateParams instantiateParams streamCigCaptureParams callbackData location location_out"
    " paramsArray vdpGetProcAddress",
    "option_values": "optionValues jitOptionsValues libraryOptionValues",
    "kernel_arguments": "kernelParams extra",
    "borrowed_list:numDependencies_out": "dependencies_out edgeData_out",
}
# By function, without its `cu`, `cuda` or `nvrtc`, and without `_v2`. After a role's colon stands the
# parameter that gives a length or selects a type.
_BY_FUNCTION = {
    "DeviceGetName": "name=padded_text:len",
    "DeviceGetPCIBusId": "pciBusId=padded_text:len",
    "DeviceGetLuid": "luid=output:char[8]",
    "DeviceGet(Host|P2P)AtomicCapabilities": "capabilities=list:count",
    "DeviceGetCliqueInfo": "cliqueInfo=list:count count=exchanged",
    "ModuleEnumerateFunctions": "functions=list:numFunctions",
    "LibraryEnumerateKernels": "kernels=list:numKernels",
    "GLGetDevices": "pCudaDevices=list:cudaDeviceCount",
    "GraphGetNodes": "nodes=list numNodes=count",
    "GraphGetRootNodes": "rootNodes=list numRootNodes=count pRootNodes=list pNumRootNodes=count",
    "GraphGetEdges": "from=list to=list edgeData=list numEdges=count",
    "GraphNodeGetDependencies": "dependencies=list edgeData=list numDependencies=count"
    " pDependencies=list pNumDependencies=count",
    "GraphNodeGetDependentNodes": "dependentNodes=list edgeData=list numDependentNodes=count"
    " pDependentNodes=list pNumDependentNodes=count",
    "DevSmResourceSplitByCount": "result=list:nbGroups nbGroups=exchanged",
    "DevSmResourceSplit": "result=list:nbGroups",
    "ThreadExchangeStreamCaptureMode": "mode=exchanged",
    "StreamUpdateCaptureDependencies": "dependencies=input",
    "Graph(Add(MemAlloc)?Node|(Exec)?NodeSetParams)": "nodeParams=input",
    "GraphMemFreeNodeGetParams": "dptr_out=output",
    "MemcpyWithAttributesAsync": "attr=input",
    "MemPoolImportPointer": "shareData=input exportData=input",
    "MemGetHandleForAddressRange": "handle=output:int",
    "TensorMap(ReplaceAddress|SetAllocationClass)": "tensorMap=input",
    "TexRefSetBorderColor": "pBorderColor=input",
    "TexRefGetBorderColor": "pBorderColor=output:float[4]",
    "SetDoubleFor(Device|Host)": "d=exchanged",
    "SetValidDevices": "device_arr=input",
    "LogsDumpToFile": "iterator=updated",
    "LogsDumpToMemory": "iterator=updated size=exchanged",
    "EGLStream(Consumer|Producer)(Disconnect|.*Frame)": "conn=input pCudaResource=input"
    " pStream=input eglframe=input",
    "Graphics(Map|Unmap)Resources": "resources=first_item",
    "MemBatchDecompressAsync": "paramsArray=first_item",
    "DestroyProgram": "prog=input",
    "GetSupportedArchs": "supportedArchs=architectures",
    # A `void *` whose type depends on another argument: see _attributes.py.
    "PointerGetAttribute": "data=attribute:attribute",
    "PointerSetAttribute": "value=new_attribute:attribute",
    "PointerGetAttributes": "data=attributes:attributes",
    "MemRangeGetAttribute": "data=attribute:attribute",
    "MemRangeGetAttributes": "data=attributes:attributes attributes=input",
    "(MemPoolGet|DeviceGetGraphMem)Attribute": "value=attribute:attr",
    "(MemPoolSet|DeviceSetGraphMem)Attribute": "value=new_attribute:attr",
    "Mem(Pool)?ExportToShareableHandle": "shareableHandle=attribute:handleType"
    " handle_out=attribute:handleType",
    "LogicalEndpointExport": "handle=attribute:handleType",
    "CoredumpGetAttribute(Global)?": "value=attribute:attrib size=attribute_size",
    "CoredumpSetAttribute(Global)?": "value=new_attribute:attrib size=attribute_size",
}


def roles(function: str) -> dict[str, str]:
    """The exceptions that may apply to a function's pointer parameters, by name."""
    found = {name: role for role, names in _BY_NAME.items() for name in names.split()}
    stem = re.sub(r"^(cuda|cu|nvrtc)|_v\d+$", "", function)
    for pattern, entries in _BY_FUNCTION.items():
        if re.fullmatch(pattern, stem):
            found |= dict(entry.split("=") for entry in entries.split())
    if function == "cuPointerGetAttributes":  # The runtime's function of this name fills a struct.
        found["attributes"] = "input"
    return found
