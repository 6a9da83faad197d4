//! The tables in docs/chips.md say what `Target::ALL` does.

use wavefuse_ir::Target;
use wavefuse_ir::target::{Dot, Matrix, Vendor};

const MANUAL: &str = include_str!("../../docs/chips.md");

fn facts(target: &Target) -> String {
    let matrix = match target.matrix {
        Some(Matrix::Mfma { generation }) => format!("MFMA of CDNA {generation}"),
        Some(Matrix::WmmaReplicated) => "WMMA of RDNA 3".into(),
        Some(Matrix::Wmma) => "WMMA of RDNA 4".into(),
        Some(Matrix::Mma) => "mma".into(),
        None => "none".into(),
    };
    let dot = match target.dot {
        Some(Dot::F16I8) => "f16, i8",
        Some(Dot::F16Bf16I8) => "f16, bf16, i8",
        None => "none",
    };
    let facts = format!("{} | {} KiB | {matrix} | {dot}", target.wave_width, target.shared_bytes >> 10);
    match target.gives_up {
        Some(gives_up) => format!("| {gives_up} | {facts} |"),
        None => format!("| {facts} | {} |", target.generic.unwrap_or("none")),
    }
}

#[test]
fn the_manual_lists_every_target_as_it_is() {
    let of = |vendor| Target::ALL.iter().filter(move |target| target.vendor == vendor);
    let rows: Vec<&str> = MANUAL.lines().filter(|line| line.starts_with("| `gfx")).collect();
    assert_eq!(rows.len(), of(Vendor::Amd).count());
    for (row, target) in rows.iter().zip(of(Vendor::Amd)) {
        let facts = facts(target);
        assert!(
            row.starts_with(&format!("| `{target}` |")) && row.contains(&facts),
            "{target} has {facts}, not {row}"
        );
    }
    let nvidia: String = of(Vendor::Nvidia).map(|target| format!(" `{target}` |")).collect();
    assert!(MANUAL.lines().any(|line| line == format!("| Target |{nvidia}")), "no row lists{nvidia}");
}
