import sys

import cupy
import numpy as np

saxpy = cupy.RawKernel(sys.argv[1], "saxpy")
x, y = cupy.asarray(np.arange(1024, dtype="f4")), cupy.asarray(np.ones(1024, "f4"))
saxpy((4,), (256,), (np.float32(2.0), x, y, np.int32(1024)))
print(int(y.get().sum()))
