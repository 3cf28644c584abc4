import sys

import numpy as np

import dynacuda as dc

saxpy = dc.compile(sys.argv[1])["saxpy"]
stream = dc.Device(0).create_stream()
x, y = stream.to_device(np.arange(1024, dtype="f4")), stream.to_device(np.ones(1024, "f4"))
saxpy(2.0, x, y, 1024, grid=4, block=256, stream=stream)
print(int(y.to_numpy().sum()))
