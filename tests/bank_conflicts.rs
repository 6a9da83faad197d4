//! The loop of a matrix product meets no bank conflict, by the emulator's count: more depth adds none.
#![cfg(all(feature = "emulator", feature = "llvm"))]

use test_support as _;
use wavefuse::{DType, Device, Graph, Tensor};

fn conflicts(chip: &str, dtype: DType, body: &str, [batch, side, depth]: [usize; 3]) -> u64 {
    let (across, along) = (format!("{batch}, {side}, {depth}"), format!("{batch}, {depth}, {side}"));
    let text = format!("pub fn product(a: {dtype}[{across}], b: {dtype}[{along}]) {{ {body} }}");
    let model =
        Device::open(&format!("emu:{chip}")).unwrap().compile(&Graph::parse(&text, None).unwrap()).unwrap();
    let inputs =
        [[batch, side, depth], [batch, depth, side]].map(|shape| Tensor::zeros(dtype, &shape).unwrap());
    model.run(&inputs).unwrap();
    model.report().emulator["shared_bank_conflicts"]
}

#[test]
fn slabs_are_written_and_read_without_conflicts() {
    let mut faults = Vec::new();
    for chip in ["gfx90c", "gfx942", "gfx1032", "gfx1152", "gfx1201"] {
        // Between them, the two products have each operand each way round.
        for (dtype, body) in [(DType::F16, "a @ b"), (DType::F16, "b.mT @ a.mT"), (DType::F32, "a @ b")] {
            // These sizes make small, medium and large tiles due. Without a matrix instruction the largest takes too long.
            let has_matrix = dtype == DType::F16 && !["gfx90c", "gfx1032"].contains(&chip);
            // Both depths must get the same tile, or their epilogues would differ. FMAs take a short depth without tiles.
            let sizes: &[[usize; 3]] = if has_matrix {
                &[[1, 32, 128], [65, 64, 64], [97, 128, 32]]
            } else {
                &[[1, 32, 256], [33, 64, 192]]
            };
            for &[batch, side, depth] in sizes {
                let [short, long] =
                    [depth, 2 * depth].map(|depth| conflicts(chip, dtype, body, [batch, side, depth]));
                faults.extend(
                    (long != short)
                        .then(|| format!("{chip} {dtype} `{body}` at {side}: {short}, then {long}")),
                );
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}
