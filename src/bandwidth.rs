//! Measures how fast a device reads aliased memory and its own, and how fast it is sent a copy. What tuning
//! finds on an APU is kept in the user's cache, where each later opening of the device finds it.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use wavefuse_runtime::Description;
use wavefuse_runtime::device::Sharing;
use wavefuse_runtime::memory::Bandwidth;

use crate::{
    DType, Device, Error, Graph, HostBuffer, Options, Placement, Tensor, TensorView, Weights, files,
};

const COLUMNS: usize = 4096;
/// 128 MiB, which fit into a small carve-out beside the memory that flushes the caches.
const ROWS: usize = 8192;
const EMULATED_ROWS: usize = 4;
const COPIES: usize = 3;

/// Rates in GB/s, or why a kind of memory could not be read in place.
pub(crate) struct Rates {
    pub aliased_read: Result<f64, String>,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only doctor shows it"))]
    pub buffer_read: Result<f64, String>,
    pub device_read: f64,
    pub copy: f64,
}

impl Device {
    /// Measures whether an APU reads aliased memory more slowly than its own, which takes about a second.
    ///
    /// If it does, [`Placement::Auto`] copies tensors that are read repeatedly, while half of the GPU's memory
    /// stays free. That holds for later models of this device, and in later processes. It does nothing on
    /// other devices, nor on emulated ones, whose times mean nothing.
    pub fn tune_placement(&mut self) -> Result<(), Error> {
        if self.placer.rules.sharing != Sharing::Integrated || self.is_emulated() {
            return Ok(());
        }
        let Rates { aliased_read: Ok(aliased_read), device_read, copy, .. } = self.measure_rates()? else {
            return Ok(());
        };
        let bandwidth = self.placer.rules.bandwidth.insert(Bandwidth { aliased_read, device_read, copy });
        let Some(path) = path(self.placer.device.description()) else { return Ok(()) };
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(|error| Error::file(&path, error))?;
        files::write_with(&path, |file| file.write_all(bandwidth.to_json().as_bytes()))
    }

    /// Times the sums of a matrix's rows, and checks them.
    pub(crate) fn measure_rates(&self) -> Result<Rates, Error> {
        let shape = [if self.is_emulated() { EMULATED_ROWS } else { ROWS }, COLUMNS];
        let elements =
            Vec::from_iter((0..shape[0] * COLUMNS).map(|position| (position / COLUMNS % 1024) as f32));
        let sums = Vec::from_iter(elements.chunks(COLUMNS).map(|row| row[0] * COLUMNS as f32));
        let (plain, sums) = (TensorView::new(&shape, &elements)?, [Tensor::new(&shape[..1], &sums)?]);
        let rate = |time: Duration| plain.bytes().len() as f64 / time.as_nanos().max(1) as f64;

        let graph = Graph::parse(&format!("pub fn sums(x: f32{shape:?}) {{ sum(x, 1) }}"), None)?;
        let [aliasing, copying] = [Placement::Alias, Placement::Copy].map(|placement| {
            let options = Options::default().cache(false);
            self.clone().with_placement(placement).compile_with(&graph, &Weights::new(), &options)
        });
        let (aliasing, copying) = (aliasing?, copying?);
        let time = |model: &crate::Model, x: TensorView<'_>| {
            let (found, time) = model.loaded()?.time(&[x]).map_err(Error::runtime)?;
            if found == sums { Ok(time) } else { Err(Error::Run("the timed sums are wrong".into())) }
        };
        let in_place = |x: TensorView<'_>| {
            let (time, report) = (time(&aliasing, x)?, aliasing.report());
            let copied = report.placements.into_iter().find(|it| it.name == "x" && !it.is_shared());
            Ok::<_, Error>(copied.map_or(Ok(rate(time)), |copied| Err(copied.reason)))
        };

        let (aliased_read, device_time) = (in_place(plain.clone())?, time(&copying, plain.clone())?);
        let buffer_read = match HostBuffer::zeros(self, DType::F32, &shape) {
            Ok(mut buffer) => {
                buffer.as_mut_slice()?.copy_from_slice(&elements);
                in_place(buffer.view())?
            }
            Err(error) => Err(error.to_string()),
        };
        let mut run_time = Duration::MAX;
        for _ in 0..COPIES {
            let start = Instant::now();
            copying.run([&plain])?;
            run_time = run_time.min(start.elapsed());
        }
        // A copy writes what the kernel only reads, so it is no faster.
        let copy = rate(run_time.saturating_sub(device_time).max(device_time));
        Ok(Rates { aliased_read, buffer_read, device_read: rate(device_time), copy })
    }
}

/// What tuning has found on a device like this one, if it is an APU.
pub(crate) fn stored(device: &Description) -> Option<Bandwidth> {
    let path = path(device).filter(|_| device.sharing == Sharing::Integrated)?;
    Bandwidth::from_json(&fs::read(path).ok()?)
}

/// The version of HIP decides whether registered memory is cached.
fn path(Description { chip, compute_units, driver_version, .. }: &Description) -> Option<PathBuf> {
    files::cached(&format!("placement/{chip}-{compute_units}-{driver_version}.json"))
}
