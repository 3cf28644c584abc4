import signal

import pytest


@pytest.mark.stand_in
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Windows has no timer signal")
def test_a_signal_never_leaves_the_stream_locked_by_a_launch(python):
    result = python(
        """
        import signal
        import dynacuda as dc
        from tests.safe import kernels

        stream = dc.Device(0).create_stream()
        store, y = kernels.program()["store"], stream.empty(1, "int32")
        store(y, 0, 1, grid=1, block=1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for step in range(2000):
            try:
                signal.setitimer(signal.ITIMER_REAL, (20 + step % 37) * 1e-6)
                while True:
                    store(y, 0, 1, grid=1, block=1)
            except KeyboardInterrupt:
                assert not stream._resource.queue.is_held_here()
        """
    )
    assert result.returncode == 0, result.stderr
