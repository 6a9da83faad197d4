//! Runs kernels for tests. Each buffer ends at a page that faults, so a stray access cannot pass.

use memmap2::MmapMut;
use wavefuse_ir::{DType, Scalar, Target};

use super::{extensions, generate};
use crate::kernel::{
    Address, Binary, BufferArgument, Instruction, Kernel, KernelBuilder, Memory, Type, Value,
};

/// A multiple of every page size.
const PAGE_BYTES: usize = 64 << 10;

/// Which of the host's extensions the code may use.
#[derive(Clone, Copy, Debug)]
pub enum Processor {
    Host,
    /// On x86, one without AVX or a fused multiply-add.
    Old,
}

pub fn address(buffer: usize, offset: Value, displacement: i64) -> Address {
    Address { memory: Memory::Buffer(buffer), offset, displacement, alignment_bytes: 1 }
}

/// A kernel in which each workgroup loads a value of each of `inputs`, and stores the one that `body` gives.
pub fn map_kernel(
    target: &'static Target,
    inputs: &[Type],
    output: DType,
    body: impl FnOnce(&mut KernelBuilder, &[Value]) -> Value,
) -> Kernel {
    let read = inputs.iter().map(|ty| BufferArgument { dtype: ty.dtype, is_written: false });
    let buffers = read.chain([BufferArgument { dtype: output, is_written: true }]).collect();
    let mut builder = KernelBuilder::new(target, 1, buffers);
    let place = |builder: &mut KernelBuilder, buffer: usize, width: usize| {
        let workgroup = builder.define(Type::scalar(DType::I64), Instruction::Workgroup(0));
        let width = builder.integer(DType::I64, width as i64);
        address(buffer, builder.binary(Binary::Mul, workgroup, width), 0)
    };
    let load = |(buffer, ty): (usize, &Type)| {
        let address = place(&mut builder, buffer, ty.width);
        builder.load(address, ty.width)
    };
    let operands: Vec<Value> = inputs.iter().enumerate().map(load).collect();
    let result = body(&mut builder, &operands);
    let width = builder.type_of(result).width;
    let address = place(&mut builder, inputs.len(), width);
    builder.store(address, result);
    let kernel = builder.finish("test");
    kernel.verify(target).unwrap_or_else(|fault| panic!("{fault} in {kernel}"));
    kernel
}

struct Guarded {
    pages: MmapMut,
    range: std::ops::Range<usize>,
}

impl Guarded {
    fn new(bytes: &[u8]) -> Self {
        let end = bytes.len().next_multiple_of(PAGE_BYTES);
        let (mut pages, range) = (MmapMut::map_anon(end + PAGE_BYTES).unwrap(), end - bytes.len()..end);
        pages[range.clone()].copy_from_slice(bytes);
        // SAFETY: these are the mapping's last pages, which nothing of ours reads.
        let status = unsafe { libc::mprotect(pages[end..].as_mut_ptr().cast(), PAGE_BYTES, libc::PROT_NONE) };
        assert_eq!(status, 0);
        Self { pages, range }
    }
}

/// Runs the workgroups on these buffers and scalars, and gives the last buffer.
pub fn run_on_bytes(
    kernel: &Kernel,
    processor: Processor,
    buffers: &[Vec<u8>],
    scalars: &[i64],
    workgroups: std::ops::Range<i64>,
) -> Vec<u8> {
    let target = if matches!(processor, Processor::Host) { &Target::CPU } else { &Target::CPU_GENERIC };
    let code = generate(kernel, &extensions(target), false).unwrap();
    let mut pages = MmapMut::map_anon(code.code_buffer().len()).unwrap();
    pages.copy_from_slice(code.code_buffer());
    let pages = pages.make_exec().unwrap();
    let mut buffers: Vec<Guarded> = buffers.iter().map(|bytes| Guarded::new(bytes)).collect();
    let pointers = buffers.iter_mut().map(|buffer| buffer.pages[buffer.range.clone()].as_mut_ptr() as u64);
    let arguments: Vec<u64> = pointers.chain(scalars.iter().map(|&scalar| scalar as u64)).collect();
    // SAFETY: the pages hold a function of this type.
    let function: extern "C" fn(*const u64, i64, i64) = unsafe { std::mem::transmute(pages.as_ptr()) };
    function(arguments.as_ptr(), workgroups.start, workgroups.end);
    let last = buffers.pop().unwrap();
    last.pages[last.range].to_vec()
}

pub fn bytes_of(elements: &[Scalar]) -> Vec<u8> {
    elements.iter().flat_map(|x| x.bits().to_le_bytes().into_iter().take(x.dtype().bytes())).collect()
}

/// Runs a [`map_kernel`] whose result has `width` elements, as often as the longest input allows.
pub fn run(kernel: &Kernel, processor: Processor, inputs: &[Vec<Scalar>], width: usize) -> Vec<Scalar> {
    let (dtype, length) = (kernel.buffers[inputs.len()].dtype, inputs.iter().map(Vec::len).max().unwrap());
    let mut buffers: Vec<Vec<u8>> = inputs.iter().map(|input| bytes_of(input)).collect();
    buffers.push(vec![0xa5; length * dtype.bytes()]);
    let output = run_on_bytes(kernel, processor, &buffers, &[], 0..(length / width) as i64);
    assert!(dtype != DType::Bool || output.iter().all(|&byte| byte <= 1), "a bool is stored as 0 or 1");
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    output.chunks(dtype.bytes()).map(|bytes| Scalar::from_bits(dtype, bits(bytes))).collect()
}
