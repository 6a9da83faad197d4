//! Which instructions come out, where that decides speed or rounding.

use wavefuse_compiler::codegen::Listing;
use wavefuse_compiler::kernel::{
    Address, Binary, BufferArgument, Comparison, Instruction, Kernel, KernelBuilder, Type,
};
use wavefuse_ir::target::Vendor;
use wavefuse_ir::{DType, Scalar, Target};

use crate::{address, lane, map, one_of_each_family, target, text};

/// The instructions that contain one of the `words`.
fn find(kernel: &Kernel, target: &'static Target, words: &[&str]) -> Vec<String> {
    let assembly = text(kernel.clone(), target, Listing::Asm);
    let instructions = assembly.lines().map(str::trim).filter(|line| !line.starts_with(['.', ';', '/']));
    instructions.filter(|line| words.iter().any(|word| line.contains(word))).map(String::from).collect()
}

fn f32s(width: usize) -> Type {
    Type { dtype: DType::F32, width }
}

#[test]
fn sixteen_bytes_are_one_access() {
    let wide = ["dwordx4", "b128", ".v4.b32", ".v2.b64"];
    for target in one_of_each_family() {
        for &dtype in DType::ALL {
            for accesses in [1, 2].into_iter().filter(|&accesses| accesses <= dtype.bytes()) {
                let ty = Type { dtype, width: accesses * 16 / dtype.bytes() };
                let kernel = map(target, ty, dtype, |b, x| {
                    let first = b.extract(x, 0);
                    let rest = (1..ty.width).map(|element| b.extract(x, element));
                    let rotated: Vec<_> = rest.chain([first]).collect();
                    b.build(&rotated)
                });
                let found =
                    find(&kernel, target, &["global_load", "global_store", "ld.global.nc", "st.global"]);
                let are_wide = found.iter().all(|line| wide.iter().any(|word| line.contains(word)));
                assert!(found.len() == 2 * accesses && are_wide, "{ty} on {target}: {found:?}");
            }
        }
    }
}

#[test]
fn amd_addresses_are_a_scalar_base_a_lane_offset_and_an_immediate() {
    for target in one_of_each_family().into_iter().filter(|target| target.vendor == Vendor::Amd) {
        let buffers = [false, true].map(|is_written| BufferArgument { dtype: DType::F32, is_written });
        let mut b = KernelBuilder::new(target, 256, buffers.into());
        let (lane, four, row_length) = (lane(&mut b), b.integer(DType::I32, 4), b.argument(0));
        let row = b.define(Type::scalar(DType::I64), Instruction::Workgroup(0));
        let (start, column) = (b.binary(Binary::Mul, row, row_length), b.binary(Binary::Mul, lane, four));
        let column = b.convert(column, DType::I64);
        let offset = b.binary(Binary::Add, column, start);
        let x = b.load(address(&b, 0, offset, 100, f32s(4)), 4);
        let scale = b.load(address(&b, 0, row, 0, f32s(1)), 1);
        let product = b.binary(Binary::Mul, x, scale);
        b.store(address(&b, 1, offset, 100, f32s(4)), product);
        // The uniform load is not among them: it goes through the scalar cache.
        let found = find(&b.finish("scale"), target, &["global_"]);
        let are_short = found.iter().all(|line| line.contains(" s[") && line.contains("offset:400"));
        assert!(found.len() == 2 && are_short, "{target}: {found:?}");
    }
}

#[test]
fn a_multiply_and_an_add_are_rounded_apart() {
    for target in one_of_each_family() {
        for dtype in [DType::F32, DType::F64] {
            let kernel = map(target, Type::scalar(dtype), dtype, |b, x| {
                let square = b.binary(Binary::Mul, x, x);
                b.binary(Binary::Add, square, x)
            });
            // Without `.rn`, ptxas may fuse them.
            let found = find(&kernel, target, &["v_mul_f", "v_add_f", "mul.rn.f", "add.rn.f"]);
            assert_eq!(found.len(), 2, "{dtype} on {target}: {found:?}");
            assert_eq!(find(&kernel, target, &["ftz"]), [""; 0]);
        }
    }
}

#[test]
fn rounding_to_f16_is_not_merged_with_a_multiply() {
    for target in one_of_each_family() {
        let kernel = map(target, f32s(2), DType::F16, |b, x| {
            let first = b.extract(x, 0);
            let product = b.binary(Binary::Mul, x, first);
            b.convert(product, DType::F16)
        });
        assert_eq!(find(&kernel, target, &["mixlo", "mixhi"]), [""; 0], "{target}");
    }
}

/// NVIDIA's assembler would give +0.
#[test]
fn a_choice_of_one_or_negative_zero_hides_the_zero() {
    let target = target("sm_90");
    for (other, is_hidden) in [(1.0, true), (-1.0, true), (2.0, false)] {
        let kernel = map(target, f32s(1), DType::F32, |b, x| {
            let [zero, other] = [-0.0, other].map(|value| b.constant(Scalar::from_f64(DType::F32, value)));
            let is_less = b.compare(Comparison::Less, x, other);
            b.select(is_less, zero, other)
        });
        let [choice] = &find(&kernel, target, &["selp"])[..] else { panic!("there is no single choice") };
        assert_eq!(!choice.contains("0f80000000"), is_hidden, "{choice}");
    }
}

#[test]
fn pairs_are_narrowed_at_once() {
    for (name, dtype, packed) in [
        ("gfx950", DType::BF16, "v_cvt_pk_bf16_f32"),
        ("gfx950", DType::F16, "v_cvt_pk_f16_f32"),
        ("sm_80", DType::BF16, "cvt.rn.bf16x2.f32"),
        ("sm_80", DType::F16, "cvt.rn.f16x2.f32"),
    ] {
        let kernel = map(target(name), f32s(8), dtype, |b, x| b.convert(x, dtype));
        assert_eq!(find(&kernel, target(name), &[packed]).len(), 4, "{packed}");
    }
}

#[test]
fn bf16_is_widened_by_a_shift_or_a_mask() {
    for target in one_of_each_family() {
        let kernel =
            map(target, f32s(8).with_dtype(DType::BF16), DType::F32, |b, x| b.convert(x, DType::F32));
        assert_eq!(find(&kernel, target, &["0xffff0000", "-65536"]).len(), 4, "{target}");
        assert_eq!(find(&kernel, target, &["cvt.f32", "v_cvt", "perm", "prmt"]), [""; 0], "{target}");
    }
}

#[test]
fn amd_shuffles_stay_in_registers_where_they_can() {
    for (name, through_crossbar) in
        [("gfx90c", 3), ("gfx942", 3), ("gfx1032", 0), ("gfx1152", 0), ("gfx1201", 0)]
    {
        let target = target(name);
        let kernel = map(target, f32s(1), DType::F32, |b, x| {
            (0..target.wave_width.ilog2()).fold(x, |sum, step| {
                let other = b.define(f32s(1), Instruction::ShuffleXor(sum, 1 << step));
                b.binary(Binary::Add, sum, other)
            })
        });
        assert_eq!(find(&kernel, target, &["ds_"]).len(), through_crossbar, "{name}");
    }
}

fn exchange(target: &'static Target) -> Kernel {
    map(target, f32s(1), DType::F32, |b, x| {
        let (memory, offset) = (b.shared(DType::F32, 192), lane(b));
        let place = Address { memory, offset, displacement: 0, alignment_bytes: 4 };
        b.store(place, x);
        b.barrier();
        b.load(Address { displacement: 64, ..place }, 1)
    })
}

#[test]
fn a_barrier_waits_for_shared_memory_and_leaves_the_caches_alone() {
    for target in one_of_each_family().into_iter().filter(|target| target.vendor == Vendor::Amd) {
        let found = find(&exchange(target), target, &["ds_", "lgkmcnt(0)", "dscnt", "s_barrier", "_inv"]);
        let position = |words: [&str; 2]| {
            found.iter().position(|line| words.iter().any(|word| line.starts_with(word))).unwrap()
        };
        let (store, barrier, load) = (
            position(["ds_write", "ds_store"]),
            position(["s_barrier"; 2]),
            position(["ds_read", "ds_load"]),
        );
        assert!(store + 1 < barrier && barrier < load, "{target}: {found:?}");
        assert!(!found.iter().any(|line| line.contains("_inv")), "{target}: {found:?}");
    }
}

#[test]
fn the_llvm_ir_is_as_reviewed() {
    for name in ["gfx1152", "sm_90"] {
        let ir = text(exchange(target(name)), target(name), Listing::Llvm);
        let definition: Vec<&str> = ir
            .lines()
            .skip_while(|line| !line.starts_with("define"))
            .take_while(|line| !line.is_empty())
            .collect();
        insta::assert_snapshot!(name, definition.join("\n"));
    }
}
