"""NVVM, nvFatbin and nvJPEG: where they are found, and one real job for each."""

import numpy as np
import pytest

import dynacuda as dc
from dynacuda.sys import OUT
from tests.sys.test_calls import installed

IR = b"""
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
define void @nothing() { ret void }
!nvvm.annotations = !{!0}
!0 = !{void ()* @nothing, !"kernel", i32 1}
!nvvmir.version = !{!1}
!1 = !{i32 %d, i32 %d}
"""


@pytest.mark.parametrize(
    ("file", "record", "release"),
    [
        ("site/nvidia/cuda_nvcc/nvvm/lib64/libnvvm.so", "nvidia_cuda_nvcc_cu12-12.4.131", "12.4"),
        ("site/nvidia/cu13/lib/libnvvm.so.4", "nvidia_nvvm-13.1.115", "13.1"),
        ("usr/local/cuda/nvvm/lib64/libnvvm.so.4.0.0", None, "12.6"),
    ],
)
def test_nvvm_is_found_though_its_name_tells_no_release(machine, file, record, release):
    folder, _, name = file.rpartition("/")
    machine.add(folder, "nvrtc", "4.0", "-DnvrtcVersion=nvvmVersion", file=name)
    machine.headers("usr/local/cuda/include", "12.6")
    if record:
        machine.write(f"site/{record}.dist-info/METADATA")
    assert machine.run("print(where(nvvm), nvvm.version)").split() == [file, release]


def test_the_advice_names_nvvms_wheel_in_each_major(machine):
    code = "print(failure(lambda: nvvm.path))"
    assert "nvidia-cuda-nvcc-cu12" in machine.run(code, DYNACUDA_CUDA_VERSION="12")
    assert "nvidia-nvvm>=13" in machine.run(code, DYNACUDA_CUDA_VERSION="13")


def test_nvvm_compiles_ir():
    call = installed("nvvm").checked
    source, program = IR % call.nvvmIRVersion(OUT, OUT, OUT, OUT)[:2], call.nvvmCreateProgram(OUT)
    call.nvvmAddModuleToProgram(program, source, len(source), "nothing.ll")
    call.nvvmCompileProgram(program, 1, ["-arch=compute_80"])
    ptx = call.nvvmGetCompiledResult(program, OUT(call.nvvmGetCompiledResultSize(program, OUT)))
    call.nvvmDestroyProgram([program])
    assert ".entry nothing" in ptx
    with pytest.raises(dc.CudaError, match="NVVM_ERROR_INVALID_PROGRAM"):
        call.nvvmCompileProgram(None, 0, None)


def test_nvfatbin_packs_a_cubin():
    call = installed("nvfatbin").checked
    cubin = dc.compile("__global__ void k() {}", arch="sm_80").cubin
    fatbin = call.nvFatbinCreate(OUT, ["-compress=false"], 1)
    call.nvFatbinAddCubin(fatbin, cubin, len(cubin), "80", "k")
    data = call.nvFatbinGet(fatbin, OUT(call.nvFatbinSize(fatbin, OUT)))
    call.nvFatbinDestroy([fatbin])
    assert cubin in data


@pytest.mark.gpu
def test_nvjpeg_encodes_and_decodes():
    nvjpeg, stream = installed("nvjpeg"), dc.Device(0).create_stream()
    call, picture = nvjpeg.checked, np.broadcast_to(np.array([200, 100, 50], "uint8"), (32, 32, 3)).copy()
    source, target = stream.to_device(picture), stream.zeros(picture.shape, "uint8")
    with stream.enqueue(reads=[source], writes=[target]) as raw:
        handle = call.nvjpegCreateSimple(OUT)
        encoder, decoder = (
            call.nvjpegEncoderStateCreate(handle, OUT, raw),
            call.nvjpegJpegStateCreate(handle, OUT),
        )
        options = call.nvjpegEncoderParamsCreate(handle, OUT, raw)
        call.nvjpegEncoderParamsSetSamplingFactors(options, nvjpeg.NVJPEG_CSS_444, raw)
        image = {"channel": [source], "pitch": [96]}
        call.nvjpegEncodeImage(handle, encoder, options, image, nvjpeg.NVJPEG_INPUT_RGBI, 32, 32, raw)
        size = nvjpeg.new("size_t", call.nvjpegEncodeRetrieveBitstream(handle, encoder, None, OUT, raw))
        jpeg = bytearray(size[0])
        call.nvjpegEncodeRetrieveBitstream(handle, encoder, jpeg, size, raw)
        dc.sys.driver.checked.cuStreamSynchronize(raw)
        image = nvjpeg.new("nvjpegImage_t", {"channel": [target], "pitch": [96]})
        call.nvjpegDecode(handle, decoder, jpeg, len(jpeg), nvjpeg.NVJPEG_OUTPUT_RGBI, image, raw)
    assert np.abs(target.to_numpy().astype(int) - picture).max() <= 4
    call.nvjpegEncoderParamsDestroy(options)
    call.nvjpegEncoderStateDestroy(encoder)
    call.nvjpegJpegStateDestroy(decoder)
    call.nvjpegDestroy(handle)
