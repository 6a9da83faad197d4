//! Keeps our calls out of the way of the streams that the application captures. We capture none ourselves.

use super::{Context, Hip, api, call};
use crate::error::Result;

impl Context {
    /// Makes a call that is no part of any capture.
    ///
    /// While a stream is captured in the global mode, which is PyTorch's default, HIP fails each call of any thread
    /// that allocates, frees or waits, and spoils the capture. It exempts a thread that is in the relaxed mode.
    pub(super) fn beside_captures(&self, call: impl FnOnce() -> i32) -> i32 {
        let (exchange, mut mode) = (self.api.hipThreadExchangeStreamCaptureMode, api::CAPTURE_RELAXED);
        // SAFETY: it swaps the local with the thread's mode, and fails only for a mode that does not exist.
        unsafe { exchange(&mut mode) };
        let status = call();
        // SAFETY: as above.
        unsafe { exchange(&mut mode) };
        status
    }
}

impl Hip {
    /// Calls `hipMemset`, which fails while any stream of the process is being captured, and waits for it.
    ///
    /// The failure spoils that capture, whatever the thread's mode. So it asks first, but HIP tells only of the
    /// captures of blocking streams, by refusing the question about the null stream.
    ///
    /// # Safety
    /// The device must have so many bytes there, which nothing else uses.
    pub(crate) unsafe fn zero_as_libraries_do(&self, to: u64, bytes: usize) -> Result<()> {
        let mut capture_status = 0;
        // SAFETY: HIP fills the local, and the rest is the caller's promise.
        unsafe {
            call!(self.context, hipStreamIsCapturing(0, &mut capture_status))?;
            call!(self.context, hipMemset(to, 0, bytes))?;
        }
        self.wait_for_null_stream()
    }
}
