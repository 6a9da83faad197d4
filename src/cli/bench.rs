//! `wavefuse bench`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};
use wavefuse_runtime::execute::profile::StepTime;

use super::execution::{Execution, arguments};
use super::outputs::OutputFile;
use super::table::{cell, table};
use super::{Failure, deliver_report, deliver_summary, note, progress};
use crate::{Error, Report};

/// What is copied to measure bandwidth: more than caches hold, and on an emulator what takes little time.
const COPIED_BYTES: u64 = 256 << 20;
const EMULATED_COPIED_BYTES: u64 = 64 << 10;

/// Time a model and each of its kernels on a device, with the inputs already there
#[derive(Args)]
#[command(after_help = "Inputs that no file has are random.

Examples:
  wavefuse bench mlp.wf --dim batch=4096 --trace trace.json
  wavefuse bench mlp.wf --device cuda --inputs in.safetensors --outputs out.safetensors --report time.json")]
pub struct Bench {
    #[command(flatten)]
    pub execution: Execution,
    /// Also save the outputs, as `run` does
    #[arg(long, value_name = "FILE")]
    pub outputs: Option<PathBuf>,
    /// Write the kernels' times as a JSON trace, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// The bandwidth that sets the memory floor [default: measured, by a copy on the device]
    #[arg(long, value_name = "GB/s", value_parser = positive)]
    pub bandwidth: Option<f64>,
    /// Time a run in which each output that is a scatter into an input updates that in place
    #[arg(long)]
    pub in_place: bool,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_normal() && *value > 0.0)
        .ok_or("it must be a number above 0")
}

#[derive(Serialize)]
struct TimedReport {
    #[serde(flatten)]
    report: Report,
    time_us: f64,
    input_bytes: usize,
    output_bytes: usize,
    /// Bytes read and written, in GB/s.
    copy_bandwidth: Option<f64>,
    kernels: Vec<Kernel>,
}

#[derive(Serialize)]
struct Kernel {
    name: String,
    time_us: f64,
    bytes: u64,
    /// The time that a copy takes to move as many bytes.
    floor_us: Option<f64>,
    /// 1 if it is as fast as that.
    share_of_floor: Option<f64>,
}

impl Kernel {
    fn new(name: String, time_us: f64, bytes: u64, bandwidth: Option<f64>) -> Self {
        let floor_us = bandwidth.map(|bandwidth| bytes as f64 / bandwidth / 1e3);
        let share_of_floor = floor_us.filter(|_| time_us > 0.0).map(|floor_us| floor_us / time_us);
        Self { name, time_us, bytes, floor_us, share_of_floor }
    }
}

pub fn bench(Bench { execution, outputs, trace, bandwidth, in_place }: &Bench) -> Result<(), Failure> {
    let (contents, tensors) = execution.read_with_random_inputs()?;
    let signature = contents.signature();
    let file = outputs.as_deref().map(|path| OutputFile::new(path, signature)).transpose()?;
    let model = execution.load(&contents, &tensors)?;
    let (loaded, given) = (model.loaded()?, arguments(&model, &tensors)?);
    let time = || if *in_place { loaded.time_in_place(&given) } else { loaded.time(&given) };
    let (results, time) = progress::during("timing", time).map_err(Error::runtime)?;
    file.map_or(Ok(()), |file| file.write(&results))?;
    let (report, output_bytes) = (model.report(), results.iter().map(|tensor| tensor.bytes().len()).sum());
    drop(results);

    let bytes = if report.emulator.is_empty() { COPIED_BYTES } else { EMULATED_COPIED_BYTES };
    let time_steps = || loaded.time_steps(&given, bandwidth.is_none().then_some(bytes));
    let (steps, copy) = progress::during("timing each kernel", time_steps).map_err(Error::runtime)?;
    let copy_bandwidth = bandwidth.or(copy.map(|time| 2.0 * bytes as f64 / time.as_nanos().max(1) as f64));
    if copy_bandwidth.is_none() {
        note("note: the device has no room to time a copy, so the memory floor needs --bandwidth");
    }
    let kernel =
        |StepTime { name, time, bytes }| Kernel::new(name, microseconds(time), bytes, copy_bandwidth);
    let input_bytes = signature.inputs.iter().map(|input| Ok(tensors.get(&input.name)?.bytes().len()));
    let timed = TimedReport {
        report,
        time_us: microseconds(time),
        input_bytes: input_bytes.sum::<Result<_, Error>>()?,
        output_bytes,
        copy_bandwidth,
        kernels: steps.into_iter().map(kernel).collect(),
    };
    deliver_report(execution.report.as_deref(), &timed)?;
    deliver_report(trace.as_deref(), &trace_events(&signature.name, &timed))?;
    if !timed.report.emulator.is_empty() {
        note("note: this is the time that emulation took, which says nothing of the chip's speed");
    }
    Ok(deliver_summary([&execution.report, trace, outputs], &summary(&signature.name, &timed))?)
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// The kernels' medians end to end, in Chrome's Trace Event Format.
fn trace_events(name: &str, TimedReport { report, kernels, .. }: &TimedReport) -> Value {
    let label = |kind, text| json!({ "name": kind, "ph": "M", "pid": 1, "tid": 1, "args": { "name": text } });
    let mut events = vec![label("process_name", name), label("thread_name", &report.device)];
    let mut start_ns = 0.0;
    for kernel in kernels {
        let (ts, dur) = (start_ns / 1e3, kernel.time_us);
        events.push(json!({
            "name": kernel.name, "cat": "kernel", "ph": "X", "pid": 1, "tid": 1, "ts": ts, "dur": dur, "args": kernel,
        }));
        start_ns += (dur * 1e3).round();
    }
    json!({ "traceEvents": events, "displayTimeUnit": "ns" })
}

fn summary(name: &str, timed: &TimedReport) -> String {
    let TimedReport { report, time_us, input_bytes, output_bytes, copy_bandwidth, kernels } = timed;
    let rate = (input_bytes + output_bytes) as f64 / time_us.max(1e-3) / 1e3;
    let (total_us, total_bytes) =
        kernels.iter().fold((0.0, 0), |(us, bytes), it| (us + it.time_us, bytes + it.bytes));
    let total = Kernel::new("total".into(), total_us, total_bytes, *copy_bandwidth);
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    let rows =
        kernels.iter().chain([&total]).map(|Kernel { name, time_us, bytes, floor_us, share_of_floor }| {
            let (floor, of_run) =
                (floor_us.map(|us| format!("{us:.1}")), Some(time_us / total_us).filter(|it| it.is_finite()));
            [
                name.clone(),
                format!("{time_us:.1}"),
                cell(of_run.map(percent)),
                bytes.to_string(),
                cell(floor),
                cell(share_of_floor.map(percent)),
            ]
        });
    format!(
        "{} on {} ({})\n  median    {time_us:.1} us\n  launches  {}\n  inputs    {input_bytes} bytes\n  \
         outputs   {output_bytes} bytes\n  rate      {rate:.1} GB/s of inputs and outputs\n  copy      {} GB/s\n\n{}",
        name.escape_debug(),
        report.device,
        report.isa,
        report.launches,
        cell(copy_bandwidth.map(|bandwidth| format!("{bandwidth:.1}"))),
        table(["kernel", "us", "of the run", "bytes", "memory floor, us", "share of the floor"], rows),
    )
}
