//! What modules say of themselves, how kernels are spread over them, and what is refused.

use std::cell::RefCell;

use wavefuse_compiler::codegen::{CodegenError, Listing, MAX_GPU_ARGUMENTS, generate, listing};
use wavefuse_compiler::kernel::{Address, Binary, Kernel, Type};
use wavefuse_ir::target::Vendor;
use wavefuse_ir::{DType, Target};

use crate::code_object::CodeObject;
use crate::{graph, lane, map, modules_of, target, targets_of, text};

/// Takes a scalar argument and all the shared memory that the target is said to have.
fn short_kernel(target: &'static Target) -> Kernel {
    map(target, Type::scalar(DType::F32), DType::F32, |b, x| {
        let (memory, offset) = (b.shared(DType::F32, target.shared_bytes as usize / 4), lane(b));
        let place = Address { memory, offset, displacement: 0, alignment_bytes: 4 };
        b.store(place, x);
        b.barrier();
        let offset = b.argument(0);
        let other = b.load(Address { offset, ..place }, 1);
        b.binary(Binary::Div, x, other)
    })
}

fn numbered(target: &'static Target, count: usize) -> Vec<Kernel> {
    (0..count).map(|number| Kernel { name: format!("kernel{number}"), ..short_kernel(target) }).collect()
}

#[test]
fn every_amd_target_gets_a_code_object_that_its_loader_takes() {
    const ANY: u32 = 1;
    for target in targets_of(Vendor::Amd) {
        let object = CodeObject::read(&generate(&[short_kernel(target)], target).unwrap().modules[0]);
        assert_eq!(object.target, format!("amdgcn-amd-amdhsa--{target}"));
        // The byte is 3 for version 5, and 4 for version 6.
        assert_eq!(object.abi_version, if target.is_generic() { 4 } else { 3 }, "{target}");
        assert_eq!(object.flags >> 24, u32::from(target.is_generic()), "{target}");
        let (xnack, sramecc) = (object.flags >> 8 & 3, object.flags >> 10 & 3);
        assert!(xnack <= ANY && sramecc <= ANY, "{target}: {:#x}", object.flags);
        assert_eq!(object.faults(), [""; 0]);

        let kernel = &object.kernels[0];
        assert_eq!((kernel.wave_width, kernel.shared_bytes), (target.wave_width, target.shared_bytes));
        assert_eq!(kernel.workgroup_size, [128, 1, 1]);
        assert_eq!(kernel.arguments.iter().map(|argument| argument.offset).collect::<Vec<_>>(), [0, 8, 16]);
    }
}

#[test]
fn the_flags_are_those_in_llvms_manual() {
    for (name, flags) in
        [("gfx90c", 0x132), ("gfx942", 0x54c), ("gfx1152", 0x55), ("gfx11-generic", 0x0100_0054)]
    {
        let bytes = listing(&[short_kernel(target(name))], target(name), Listing::Hsaco).unwrap();
        assert_eq!(CodeObject::read(&bytes).flags, flags, "{name}");
    }
}

#[test]
fn amd_kernels_keep_subnormals() {
    for target in targets_of(Vendor::Amd) {
        let assembly = text(short_kernel(target), target, Listing::Asm);
        assert!(
            assembly.contains("float_denorm_mode_32 3") && assembly.contains("float_denorm_mode_16_64 3"),
            "{target}"
        );
    }
}

#[test]
fn every_nvidia_target_gets_the_oldest_ptx_that_has_it() {
    let versions = ["7.0", "7.1", "7.4", "7.8", "7.8", "8.6", "8.8", "9.0", "8.7", "8.8"];
    assert_eq!(targets_of(Vendor::Nvidia).count(), versions.len());
    for (target, version) in targets_of(Vendor::Nvidia).zip(versions) {
        let ptx =
            String::from_utf8(generate(&[short_kernel(target)], target).unwrap().modules.remove(0)).unwrap();
        for line in
            [&format!(".version {version}\n.target {target}\n"), ".entry map(", ".reqntid 128", "div.rn.f32"]
        {
            assert!(ptx.contains(line), "no `{line}` in {ptx}");
        }
        assert!(!ptx.contains('\0'));
    }
}

#[test]
fn code_does_not_depend_on_what_its_thread_compiled_before() {
    let first = "f(x: f16[64, 64], y: f16[64, 64]) { x @ y }";
    let second = "f(x: f32[64, 1000]) { softmax(x) }";
    let new_thread = || rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let used = new_thread();
    for chip in ["gfx942", "gfx9-4-generic", "gfx1152", "sm_90"] {
        for function in [first, second, first] {
            let run = || modules_of(&graph(function), target(chip));
            assert!(used.install(run) == new_thread().install(run), "{function} for {chip}");
        }
    }
}

#[test]
fn targets_of_one_name_do_not_share_a_machine() {
    let narrow = target("gfx1152");
    let wide = Box::leak(Box::new(Target { wave_width: 64, ..*narrow }));
    for target in [narrow, wide] {
        let assembly = text(short_kernel(target), target, Listing::Asm);
        assert!(assembly.contains(&format!(".wavefront_size: {}", target.wave_width)), "{assembly}");
    }
}

#[test]
fn a_thread_may_compile_as_it_ends() {
    fn assembly() -> String {
        text(short_kernel(target("gfx942")), target("gfx942"), Listing::Asm)
    }
    struct Last(String);
    impl Drop for Last {
        fn drop(&mut self) {
            assert_eq!(assembly(), self.0);
        }
    }
    // Made before the compiler's own thread-locals, so dropped after them.
    thread_local!(static LAST: RefCell<Last> = const { RefCell::new(Last(String::new())) });
    std::thread::spawn(|| LAST.with_borrow_mut(|last| last.0 = assembly())).join().unwrap();
}

#[test]
fn entry_points_name_their_modules_on_any_number_of_threads() {
    let target = target("gfx1152");
    let kernels = numbered(target, 9);
    let on_threads = |count| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(count).build().unwrap();
        pool.install(|| generate(&kernels, target).unwrap())
    };
    let code = on_threads(1);
    assert!(code.modules.len() > 1 && code == on_threads(3));
    for (kernel, entry) in kernels.iter().zip(&code.kernels) {
        assert_eq!((&entry.name, entry.workgroup_size), (&kernel.name, 128));
        assert!(
            CodeObject::read(&code.modules[entry.module])
                .kernels
                .iter()
                .any(|found| found.name == kernel.name)
        );
    }
    assert_eq!(CodeObject::read(&listing(&kernels, target, Listing::Hsaco).unwrap()).kernels.len(), 9);
    assert_eq!(generate(&[], target).unwrap().modules.len(), 0);
    assert_eq!(CodeObject::read(&listing(&[], target, Listing::Hsaco).unwrap()).kernels.len(), 0);
}

#[test]
fn what_llvm_or_a_driver_could_not_take_is_refused() {
    let target = target("sm_80");
    let good = short_kernel(target);
    for (kernels, cause) in [
        (vec![Kernel { name: "llvm.trap".into(), ..good.clone() }], "its name"),
        (vec![Kernel { name: "2d".into(), ..good.clone() }], "its name"),
        (vec![good.clone(), good.clone()], "another kernel"),
        (vec![Kernel { scalars: MAX_GPU_ARGUMENTS, ..good.clone() }], "514 arguments"),
        (vec![Kernel { workgroup_size: 2048, ..good.clone() }], "2048 lanes"),
    ] {
        let message = generate(&kernels, target).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert!(matches!(listing(&[good], target, Listing::Hsaco), Err(CodegenError::NoListing { .. })));
    assert!(matches!(listing(&[], &Target::CPU, Listing::Llvm), Err(CodegenError::NoListing { .. })));
}
