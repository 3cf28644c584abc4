"""Fourier transforms by cuFFT, with the names, shapes and scaling of `numpy.fft`. No input is changed."""

from ._functions import Plan, fft, fft2, fftn, ifft, ifft2, ifftn, irfft, irfft2, irfftn, rfft, rfft2, rfftn

__all__ = [
    "Plan",
    "fft",
    "fft2",
    "fftn",
    "ifft",
    "ifft2",
    "ifftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftn",
]
