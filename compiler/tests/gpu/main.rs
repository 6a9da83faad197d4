//! The code that LLVM makes for GPUs: its instructions, its modules, and its values on the emulator.
#![cfg(feature = "llvm")]

mod attention;
mod cases;
mod code_object;
mod every_instruction;
mod examples;
mod gemms;
mod graphs;
mod instructions;
mod modules;

use wavefuse_compiler::codegen::{Listing, listing};
use wavefuse_compiler::kernel::{
    Address, BufferArgument, Instruction, Kernel, KernelBuilder, Memory, Type, Value,
};
use wavefuse_compiler::{Options, compile};
use wavefuse_ir::target::Vendor;
use wavefuse_ir::{DType, Graph, Target};

use crate::code_object::CodeObject;

fn target(name: &str) -> &'static Target {
    Target::named(name).unwrap()
}

fn targets_of(vendor: Vendor) -> impl Iterator<Item = &'static Target> {
    Target::ALL.iter().filter(move |target| target.vendor == vendor)
}

/// A chip of each AMD family, and two of NVIDIA's.
fn one_of_each_family() -> [&'static Target; 8] {
    ["gfx90c", "gfx942", "gfx1010", "gfx1032", "gfx1152", "gfx1201", "sm_80", "sm_90"].map(target)
}

fn graph(function: &str) -> Graph {
    wavefuse_lang::from_text(&format!("pub fn {function}"), "test", None).unwrap()
}

fn modules_of(graph: &Graph, target: &'static Target) -> Vec<Vec<u8>> {
    compile(graph, &[target], &Options::default()).unwrap().executables.remove(0).modules
}

fn faults_of(graph: &Graph, target: &'static Target) -> Vec<String> {
    let modules = modules_of(graph, target);
    assert!(!modules.is_empty());
    modules.iter().flat_map(|module| CodeObject::read(module).faults()).collect()
}

fn lane(builder: &mut KernelBuilder) -> Value {
    builder.define(Type::scalar(DType::I32), Instruction::Lane)
}

/// An address as aligned as the target lets a schedule assume for `ty`.
fn address(builder: &KernelBuilder, buffer: usize, offset: Value, displacement: usize, ty: Type) -> Address {
    let elements = if builder.target().unaligned_vectors() { 1 } else { ty.width };
    let alignment_bytes = (elements * ty.dtype.bytes()).min(16);
    Address { memory: Memory::Buffer(buffer), offset, displacement: displacement as i64, alignment_bytes }
}

/// A kernel in which each lane loads a `from`, and stores what `body` makes of it as `to`.
fn map(
    target: &'static Target,
    from: Type,
    to: DType,
    body: impl FnOnce(&mut KernelBuilder, Value) -> Value,
) -> Kernel {
    let buffers =
        [(from.dtype, false), (to, true)].map(|(dtype, is_written)| BufferArgument { dtype, is_written });
    let mut builder = KernelBuilder::new(target, 128, buffers.into());
    let (lane, width) = (lane(&mut builder), builder.integer(DType::I32, from.width as i64));
    let offset = builder.binary(wavefuse_compiler::kernel::Binary::Mul, lane, width);
    let loaded = builder.load(address(&builder, 0, offset, 0, from), from.width);
    let result = body(&mut builder, loaded);
    builder.store(address(&builder, 1, offset, 0, from.with_dtype(to)), result);
    builder.finish("map")
}

fn text(kernel: Kernel, target: &'static Target, form: Listing) -> String {
    String::from_utf8(listing(&[kernel], target, form).unwrap()).unwrap()
}
