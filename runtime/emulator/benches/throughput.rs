//! Wave instructions per second of CPU time, which is per core however many cores there are.

use std::fmt::Write;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use emulator_test_support::{Gpu, compile, linear};

const LANES: u32 = 256;
const WORKGROUPS: u32 = 128;

/// What the process has used on all cores together. Unlike the clock, it ignores other processes.
fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// A kernel in which each lane turns the four floats `%input` into the four floats `%output`.
fn kernel(body: &str) -> String {
    format!(
        r#"@tile = internal addrspace(3) global [{LANES} x <4 x float>] poison
        define amdgpu_kernel void @test(ptr addrspace(1) noalias %from, ptr addrspace(1) noalias %to)
            "amdgpu-flat-work-group-size"="{LANES},{LANES}" {{
        entry:
          %lane = call i32 @llvm.amdgcn.workitem.id.x()
          %workgroup = call i32 @llvm.amdgcn.workgroup.id.x()
          %first = mul i32 %workgroup, {LANES}
          %index = add i32 %first, %lane
          %source = getelementptr inbounds <4 x float>, ptr addrspace(1) %from, i32 %index
          %input = load <4 x float>, ptr addrspace(1) %source
          {body}
          %target = getelementptr inbounds <4 x float>, ptr addrspace(1) %to, i32 %index
          store <4 x float> %output, ptr addrspace(1) %target
          ret void
        }}"#
    )
}

/// `x / (1 + 2^-x)`: a short kernel, with a division and a transcendental.
const MAP: &str = "
    %negated = fneg <4 x float> %input
    %power = call <4 x float> @llvm.exp2(<4 x float> %negated)
    %denominator = fadd <4 x float> %power, splat (float 1.0)
    %output = fdiv <4 x float> %input, %denominator";

/// The inner part of a matrix product: a tile in shared memory, and 4 by 4 sums in each lane.
fn tiled_product() -> String {
    let mut ir = "
        %own = getelementptr inbounds <4 x float>, ptr addrspace(3) @tile, i32 %lane
        %row = lshr i32 %lane, 4
        %column = and i32 %lane, 15
        %left = getelementptr inbounds <4 x float>, ptr addrspace(3) @tile, i32 %row
        %right = getelementptr inbounds <4 x float>, ptr addrspace(3) @tile, i32 %column
        br label %loop
      loop:
        %step = phi i32 [0, %entry], [%next, %loop]\n"
        .to_owned();
    for row in 0..4 {
        writeln!(ir, "%sum{row}.0 = phi <4 x float> [zeroinitializer, %entry], [%sum{row}.8, %loop]")
            .unwrap();
    }
    ir += "store <4 x float> %input, ptr addrspace(3) %own\ncall void @llvm.amdgcn.s.barrier()\n";
    for k in 0..8 {
        for (side, first) in [("left", 0), ("right", 128)] {
            let offset = first + 16 * k;
            writeln!(
                ir,
                "%{side}{k}.at = getelementptr inbounds <4 x float>, ptr addrspace(3) %{side}, i32 {offset}"
            )
            .unwrap();
            writeln!(ir, "%{side}{k} = load <4 x float>, ptr addrspace(3) %{side}{k}.at").unwrap();
        }
        for row in 0..4 {
            writeln!(
                ir,
                "%factor{row}.{k} = shufflevector <4 x float> %left{k}, <4 x float> poison, <4 x i32> splat (i32 {row})
                %sum{row}.{} = call <4 x float> @llvm.fma(<4 x float> %factor{row}.{k}, <4 x float> %right{k}, <4 x float> %sum{row}.{k})",
                k + 1
            )
            .unwrap();
        }
    }
    ir + "call void @llvm.amdgcn.s.barrier()
        %next = add i32 %step, 1
        %is_done = icmp eq i32 %next, 16
        br i1 %is_done, label %exit, label %loop
      exit:
        %upper = fadd <4 x float> %sum0.8, %sum1.8
        %lower = fadd <4 x float> %sum2.8, %sum3.8
        %output = fadd <4 x float> %upper, %lower"
}

fn throughput(criterion: &mut Criterion) {
    let input: Vec<f32> = (0..4 * LANES * WORKGROUPS).map(|index| (index % 97) as f32 / 16.0 - 3.0).collect();
    for (name, body) in [("map", MAP.to_owned()), ("tiled_product", tiled_product())] {
        let mut group = criterion.benchmark_group(name);
        group
            .sample_size(10)
            .warm_up_time(Duration::from_millis(500))
            .measurement_time(Duration::from_secs(2));
        for (chip, lanes) in
            [("gfx90c", 64), ("gfx942", 64), ("gfx1032", 32), ("gfx1152", 32), ("gfx1201", 32)]
        {
            let gpu = Gpu::new(chip);
            let function = gpu.kernel(&compile(chip, lanes, &kernel(&body)));
            let arguments = [gpu.upload(&input), gpu.allocate(4 * input.len())];
            let run = || gpu.run(function, linear(WORKGROUPS, LANES), &arguments);
            run();
            group.throughput(Throughput::Elements(gpu.counters().instructions()));
            group.bench_function(chip, |bencher| {
                bencher.iter_custom(|iterations| {
                    let start = cpu_time();
                    (0..iterations).for_each(|_| run());
                    cpu_time() - start
                });
            });
        }
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    throughput(&mut criterion);
    criterion.final_summary();
}
