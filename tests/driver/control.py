"""All the test driver's controls, of which the plugin publishes some. The `fake` fixture is a `Fake`."""

from dynacuda.testing._controls import Controls as Fake
from dynacuda.testing._controls import constants

__all__ = ["Fake", "constants"]
