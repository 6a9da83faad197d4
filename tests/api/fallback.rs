//! Which of a program's instruction sets a chip loads, and what happens when it has none for the chip.

#![cfg(all(feature = "emulator", feature = "llvm"))]

use wavefuse::{Device, Error, Options, Program, Report, Tensor, Weights};

wavefuse::graph! {
    fn shift(x: i32[n]) -> i32[n] {
        x + 7
    }
}

fn program(targets: &[&str]) -> Program {
    let program = Program::compile(&shift(), targets, &Options::default()).unwrap();
    Program::from_bytes(&program.to_bytes()).unwrap()
}

/// Loads and runs the program, and checks its result.
fn run(device: &Device, program: &Program) -> Result<Report, Error> {
    let model = device.load(program, &Weights::new())?;
    assert_eq!(model.run([&Tensor::new(&[3], &[1, 2, 3])?])?, [Tensor::new(&[3], &[8, 9, 10])?]);
    Ok(model.report())
}

/// The ISA that was loaded, and whether it had to be compiled.
fn outcome(device: &Device, targets: &[&str]) -> (String, bool) {
    let report = run(device, &program(targets)).unwrap();
    assert!(
        report.emulator["instructions"] > 0 && report.copied_bytes + report.aliased_bytes == 24,
        "{report:?}"
    );
    (report.isa, report.compile_ms > 0.0)
}

#[test]
fn the_exact_isa_comes_first() {
    let device = Device::open("EMU:GFX1152").unwrap();
    assert_eq!(outcome(&device, &["gfx11-generic", "gfx1151", "gfx1152"]), ("gfx1152".into(), false));
}

#[test]
fn the_familys_generic_comes_next() {
    let generics = ["gfx9-generic", "gfx9-4-generic", "gfx10-3-generic", "gfx11-generic", "gfx12-generic"];
    for (chip, generic) in ["gfx90c", "mi300a", "gfx1032", "gfx1152", "gfx1201"].into_iter().zip(generics) {
        let device = Device::open(&format!("emu:{chip}:hip=6.4")).unwrap();
        assert_eq!(outcome(&device, &generics), (generic.into(), false));
    }
}

#[test]
fn the_graph_is_compiled_when_no_code_fits() {
    let targets = ["gfx942", "gfx11-generic"];
    assert_eq!(outcome(&Device::open("emu:gfx1032").unwrap(), &targets), ("gfx1032".into(), true));
    assert_eq!(outcome(&Device::open("emu:gfx1152:hip=6.3").unwrap(), &targets), ("gfx1152".into(), true));
    assert_eq!(outcome(&Device::open("emu:gfx950").unwrap(), &["gfx9-4-generic"]), ("gfx950".into(), true));
}

#[test]
fn the_last_resort_says_what_is_held_what_is_needed_and_how_to_build_it() {
    let program = program(&["gfx942", "gfx11-generic"]).without_graph();
    let refusal = |device: Result<Device, Error>| match run(&device.unwrap(), &program) {
        Err(Error::NoCode(message)) => message,
        other => panic!("{other:?}"),
    };
    assert_eq!(
        refusal(Device::open("emu:gfx1032")),
        "the program has code for gfx942, gfx11-generic, but emu:gfx1032 (Emulated gfx1032) needs gfx1032 or \
         gfx10-3-generic. It was saved without its graph, so it cannot be compiled here. Build it with \
         `wavefuse compile MODEL --target gfx1032 -o FILE.wfp`"
    );
    let under_old_hip = refusal(Device::open("emu:gfx1152:hip=6.3"));
    assert!(under_old_hip.contains("needs gfx1152 (gfx11-generic code needs HIP 6.4, and this is HIP 6.3)"));
    assert!(refusal(Device::open("cpu")).contains("--target cpu"));
    assert!(refusal(Device::open("reference")).contains("without its graph"));
}

#[test]
fn a_hip_before_6_2_is_explained() {
    let error = Device::open("emu:gfx942:hip=6.1").unwrap_err();
    assert!(error.to_string().contains("HIP 6.1 is too old: wavefuse needs 6.2"), "{error}");
}
