"""The driver's functions as fast paths call them: with arguments that were made beforehand."""

from __future__ import annotations

import functools

from ...sys import driver
from ...sys._calls._bare import Bare, ReturningInt


@functools.cache
def bare(name: str) -> Bare:
    function: Bare = ReturningInt(driver.address(name))
    return function


class BareCalls:
    """Those for streams, in slots, which are the quickest to read."""

    __slots__ = ("record", "wait", "synchronize", "exchange")

    def __init__(self) -> None:
        self.record, self.wait = bare("cuEventRecord"), bare("cuStreamWaitEvent")
        self.synchronize = bare("cuStreamSynchronize")
        self.exchange = bare("cuThreadExchangeStreamCaptureMode")
