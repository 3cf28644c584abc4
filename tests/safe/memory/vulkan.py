"""Just enough Vulkan to export device memory, fill part of it and read part of it on the GPU."""

import ctypes
import struct
from ctypes import addressof, byref, c_int, c_uint32, c_uint64, c_void_p

OPAQUE_FD, DEVICE_LOCAL, HOST_COHERENT, TRANSFER = 1, 0x1, 0x6, 0x3


class Vulkan:
    """The GPU that has this UUID. Structures are packed by hand; each begins with its sType and pNext."""

    def __init__(self, uuid):
        self.library, self.kept = ctypes.CDLL("libvulkan.so.1"), []
        application = self.pack("IPPIPII", 0, 0, 0, 0, 0, 0, 1 << 22 | 1 << 12)
        self.instance = self.make(
            "vkCreateInstance", self.pack("IPIPIPIP", 1, 0, 0, application, 0, 0, 0, 0), 0
        )
        count, gpus = c_uint32(16), (c_uint64 * 16)()
        self.call("vkEnumeratePhysicalDevices", self.instance, byref(count), gpus)
        self.gpu = next(gpu for gpu in gpus[: count.value] if self.uuid_of(gpu) == uuid)
        queues = self.pack("IPIIIP", 2, 0, 0, 0, 1, self.pack("f", 1))
        extensions = self.pack("P", self.pack("32s", b"VK_KHR_external_memory_fd"))
        wanted = self.pack("IPIIPIPIPP", 3, 0, 0, 1, queues, 0, 0, 1, extensions, 0)
        self.device = self.make("vkCreateDevice", self.gpu, wanted, 0)
        self.queue = self.make("vkGetDeviceQueue", self.device, 0, 0, has_result=False)
        self.pool = self.make("vkCreateCommandPool", self.device, self.pack("IPII", 39, 0, 0, 0), 0)

    def pack(self, layout, *fields):
        self.kept.append(ctypes.create_string_buffer(struct.pack(layout, *fields), 1024))
        return addressof(self.kept[-1])

    def call(self, name, *arguments, has_result=True):
        result = getattr(self.library, name)(*(c_uint64(a) if isinstance(a, int) else a for a in arguments))
        assert not (has_result and result), f"{name} returned {result}"

    def make(self, name, *arguments, **options):
        made = c_uint64()
        self.call(name, *arguments, byref(made), **options)
        return made.value

    def uuid_of(self, gpu):
        identity = self.pack("IP", 1000071004, 0)
        self.call(
            "vkGetPhysicalDeviceProperties2", gpu, self.pack("IP", 1000059001, identity), has_result=False
        )
        return ctypes.string_at(identity + 16, 16)

    def allocate(self, size, flags, *, exported=False):
        """A buffer and its memory. `size` must need no rounding up."""
        external = self.pack("IPI", 1000072000, 0, OPAQUE_FD) if exported else 0
        wanted = self.pack("IPIQIIIP", 12, external, 0, size, TRANSFER, 0, 0, 0)
        buffer, needs, types = (
            self.make("vkCreateBuffer", self.device, wanted, 0),
            self.pack(""),
            self.pack(""),
        )
        self.call("vkGetBufferMemoryRequirements", self.device, buffer, needs, has_result=False)
        self.call("vkGetPhysicalDeviceMemoryProperties", self.gpu, types, has_result=False)
        allowed, offered = c_uint32.from_address(needs + 16).value, (c_uint32 * 64).from_address(types + 4)
        index = next(i for i in range(32) if allowed >> i & 1 and offered[2 * i] & flags == flags)
        export = self.pack("IPI", 1000072002, 0, OPAQUE_FD) if exported else 0
        memory = self.make("vkAllocateMemory", self.device, self.pack("IPQI", 5, export, size, index), 0)
        self.call("vkBindBufferMemory", self.device, buffer, memory, 0)
        return buffer, memory

    def export(self, memory):
        self.library.vkGetDeviceProcAddr.restype = c_void_p
        address = self.library.vkGetDeviceProcAddr(c_void_p(self.device), b"vkGetMemoryFdKHR")
        function, fd = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)(address), c_int()
        assert function(self.device, self.pack("IPQI", 1000074002, 0, memory, OPAQUE_FD), byref(fd)) == 0
        return fd.value

    def run(self, command, *arguments):
        wanted = self.pack("IPQII", 40, 0, self.pool, 0, 1)
        commands = self.make("vkAllocateCommandBuffers", self.device, wanted)
        self.call("vkBeginCommandBuffer", commands, self.pack("IP", 42, 0))
        self.call(command, commands, *arguments, has_result=False)
        self.call("vkEndCommandBuffer", commands)
        submission = self.pack("IPIPPIP", 4, 0, 0, 0, 0, 1, self.pack("P", commands))
        self.call("vkQueueSubmit", self.queue, 1, submission, 0)
        self.call("vkQueueWaitIdle", self.queue)

    def read(self, buffer, size):
        staging, memory = self.allocate(size, HOST_COHERENT)
        self.run("vkCmdCopyBuffer", buffer, staging, 1, self.pack("QQQ", 0, 0, size))
        return ctypes.string_at(self.make("vkMapMemory", self.device, memory, 0, size, 0), size)
