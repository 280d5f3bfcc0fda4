"""Cross-correlation at all lags by overlap-save FFT. Time is always the last axis."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft  # numpy's forward transform works in double precision, nine times slower

from market_te.core.array_types import ComplexArray, FloatArray


class CrossCorrelator:
    """Computes the sum over t >= lags of target[t] * source[t - lag], for lag = 1..lags.

    Each series is transformed once, so a pair costs one product and one short inverse transform.
    Spectra have the shape (..., frequency, series, block).

    Args:
        bin_count: The length of each series.
        lags: The largest lag, in bins.
    """

    def __init__(self, bin_count: int, lags: int) -> None:
        self.lags = lags
        # Longer blocks make the products cheaper and the inverse costlier. This minimizes the sum.
        optimal_block_size = math.sqrt(5 * (bin_count - lags))
        half_length = math.ceil((lags + optimal_block_size) / 2)
        self._fft_length = 2 * fft.next_fast_len(half_length, real=True)
        self._block_size = self._fft_length - lags
        self._block_count = -(-(bin_count - lags) // self._block_size)
        # Few of an inverse FFT's outputs are needed, so a matrix product is three times as fast.
        # Lags on either side of the middle one share their cosines and sines, which halves it.
        angles: FloatArray = 2 * np.pi * fft.rfftfreq(self._fft_length)
        middle_lag = (lags - 1) / 2
        offsets = np.arange(lags // 2, lags) - middle_lag
        phases = np.outer(offsets, angles)
        cosines, sines = np.cos(phases), np.sin(phases)
        inverse_basis: FloatArray = np.array([cosines, sines]) / self._fft_length
        inverse_basis[..., 1:-1] *= 2  # for the negative frequencies
        self._inverse_basis = inverse_basis.astype(np.float32)
        phase_shift: ComplexArray = np.exp(1j * angles * middle_lag)
        self._phase_shift = phase_shift.astype(np.complex64)[:, None, None]

    def transform_sources(self, values: FloatArray) -> ComplexArray:
        """Return the spectra of overlapping blocks of the sources `values` (..., series, time)."""
        windows = sliding_window_view(self._pad_series(values), self._fft_length, axis=-1)
        spectra = _transform_blocks(windows[..., :: self._block_size, :])
        spectra *= self._phase_shift
        return spectra

    def transform_targets(self, values: FloatArray) -> ComplexArray:
        """Return the spectra of disjoint blocks of the targets `values` (..., series, time)."""
        rows = self._pad_series(values)[..., self.lags :]
        blocks = np.zeros((*values.shape[:-1], self._block_count, self._fft_length), np.float32)
        blocks[..., : self._block_size] = rows.reshape(*blocks.shape[:-1], self._block_size)
        return _transform_blocks(blocks)

    def correlate_all(self, sources: ComplexArray, targets: ComplexArray) -> FloatArray:
        """Return (lag, target, source) for all pairs, with lag 1 first.

        Args:
            sources: From `transform_sources`.
            targets: From `transform_targets`, passed through `append_quadrature`.
        """
        products: FloatArray = targets.view(np.float32) @ sources.view(np.float32).mT
        real_and_imaginary = products.reshape(len(products), 2, -1).swapaxes(0, 1)
        return self._invert_spectra(real_and_imaginary).reshape(self.lags, -1, sources.shape[1])

    def correlate_pairs(self, sources: ComplexArray, targets: ComplexArray) -> FloatArray:
        """Return (lag, target, 1), pairing each target with the source at the same index.

        Args:
            sources: From `transform_sources`.
            targets: From `transform_targets`. Their number may be a multiple of the sources', as
                when each is repeated for every interaction basis function.
        """
        repeated = targets.reshape(len(targets), -1, *sources.shape[1:])
        products: ComplexArray = np.vecdot(repeated, sources[:, None]).reshape(len(targets), -1)
        return self._invert_spectra(np.stack([products.real, products.imag]))[..., None]

    def _invert_spectra(self, products: FloatArray) -> FloatArray:
        """Transform (real or imaginary, frequency, pair) to (lag, pair)."""
        even, odd = self._inverse_basis @ products
        sums = np.empty((self.lags, even.shape[1]), np.float32)
        upper_half, mirrored_lower_half = sums[-len(even) :], sums[: len(even)][::-1]
        np.add(even, odd, out=upper_half)
        np.subtract(even, odd, out=mirrored_lower_half)
        return sums

    def _pad_series(self, values: FloatArray) -> FloatArray:
        shape = (*values.shape[:-1], self._block_count * self._block_size + self.lags)
        padded = np.zeros(shape, np.float32)
        padded[..., : values.shape[-1]] = values
        return padded


def append_quadrature(targets: ComplexArray) -> ComplexArray:
    """Append the spectra `targets`, multiplied by i, along the series axis.

    Viewed as pairs of reals, their dot products with a source are the real parts of
    conj(target) × source, followed by the imaginary parts.
    """
    return np.concatenate([targets, 1j * targets], axis=-2)


def _transform_blocks(blocks: FloatArray) -> ComplexArray:
    """Transform (..., series, block, time) to (..., frequency, series, block)."""
    return fft.rfft(np.moveaxis(blocks, -1, -3), axis=-3)
