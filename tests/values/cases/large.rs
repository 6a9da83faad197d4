//! Tensors past 32 bits of elements or bytes. Pages that nothing touches take no memory, so most of this is quick.

use wavefuse::DType::*;
use wavefuse::{Placement, Tensor};
use wavefuse_ir::{DType, Scalar};

use crate::harness::Rig;

/// Its square is just over 2^31.
const SIDE: usize = 46341;

fn elements(tensor: &Tensor) -> Vec<f64> {
    (0..tensor.len()).map(|at| tensor.get(at).to_f64()).collect()
}

fn filled(dtype: DType, shape: &[usize], value: f64) -> Tensor {
    let (mut tensor, bytes) =
        (Tensor::zeros(dtype, shape).unwrap(), Scalar::from_f64(dtype, value).bits().to_le_bytes());
    tensor
        .bytes_mut()
        .chunks_mut(dtype.bytes())
        .for_each(|element| element.copy_from_slice(&bytes[..dtype.bytes()]));
    tensor
}

/// Small results from the far end of a matrix whose elements, or only whose bytes, overflow 32 bits.
pub fn far_offsets(on: &Rig) {
    let on = on.clone().placed(Placement::Alias);
    for (dtype, side, extent) in
        [(I8, SIDE, SIDE.to_string()), (F32, 32_800, "32800".into()), (I8, SIDE, "n".into())]
    {
        let mut x = Tensor::zeros(dtype, &[side, side]).unwrap();
        for (position, value) in [(side * side - 1, 3), (side * side - 2, 2), (side * (side - 1), 1), (0, 7)]
        {
            x.set(position, Scalar::from_i128(dtype, value));
        }
        let text = format!(
            "pub fn f(x: {dtype}[{extent}, {extent}], i: i32[2]) {{
                 let corners = x[::{step}, ::{step}];
                 (corners, sum(x[-2..], 1), x[i][.., -2..], flatten(x)[i], x[-1] @ x[-2..].T, x.T[-2.., -1],
                  iota({extent} * {extent}).reshape(x.shape)[-1, -2..])
             }}",
            step = side - 1
        );
        let found = on.run(&text, &[x, Tensor::new(&[2], &[-1, 0]).unwrap()]);
        let last = (side * side - 1) as f64;
        let right: [&[f64]; _] = [
            &[7., 0., 1., 3.],
            &[0., 6.],
            &[2., 3., 0., 0.],
            &[3., 7.],
            &[0., 14.],
            &[2., 3.],
            &[last - 1., last],
        ];
        assert_eq!(Vec::from_iter(found.iter().map(elements)), right, "{text}");
    }
}

pub fn sum_of_over_2_31_elements(on: &Rig) {
    let on = on.clone().placed(Placement::Alias);
    let as_input =
        on.run("pub fn f(x: i8[46341, 46341]) { sum(x as i64) }", &[filled(I8, &[SIDE, SIDE], 1.0)]);
    let as_constant = on.run("pub fn f() { sum(ones(46341, 46341, i8) as i64) }", &[]);
    assert_eq!([&as_input[0], &as_constant[0]].map(elements), [[2_147_488_281.0]; 2]);
}

/// Sums twelve times as many ones as an APU's carve-out of so many MiB holds.
#[cfg(all(feature = "emulator", feature = "llvm"))]
pub fn sum_beyond_a_carve_out(carve_out_mib: usize) {
    let on = Rig::open(&format!("emu:gfx1152:memory={carve_out_mib}MiB"));
    let x = filled(F32, &[(12 * carve_out_mib) << 18], 1.0);
    for on in [on.clone(), on.plain()] {
        let model = on.compile("pub fn f(x: f32[n]) { sum(x as f64) }");
        assert_eq!(elements(&model.run([&x]).unwrap()[0]), [x.len() as f64]);
        assert!(model.report().copied_bytes <= 8, "{:?}", model.report());
    }
}
