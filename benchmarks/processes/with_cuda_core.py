import sys

import numpy as np
from cuda.core import Buffer, Device, LaunchConfig, Program, ProgramOptions, launch
from cuda.core.utils import FileStreamProgramCache

device = Device(0)
device.set_current()
stream = device.create_stream()
program = Program(sys.argv[1], "c++", ProgramOptions(arch=f"sm_{device.arch}"))
saxpy = program.compile("cubin", cache=FileStreamProgramCache(sys.argv[2])).get_kernel("saxpy")
hosts = np.arange(1024, dtype="f4"), np.ones(1024, "f4")
views = [Buffer.from_handle(host.ctypes.data, host.nbytes) for host in hosts]
x, y = (view.copy_to(device.allocate(view.size, stream=stream), stream=stream) for view in views)
launch(stream, LaunchConfig(grid=4, block=256), saxpy, np.float32(2.0), x, y, np.int32(1024))
y.copy_to(views[1], stream=stream)
stream.sync()
print(int(hosts[1].sum()))
