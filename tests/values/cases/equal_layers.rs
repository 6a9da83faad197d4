//! Groups that are traced in different orders, and then take one order so as to share their kernels.

use crate::harness::Rig;

/// The second layer of each pair has its operands in the other order, and other constants or sizes.
pub fn reordered_operands(on: &Rig) {
    let parameters = "a: f32[m, 9], b: f32[m, 9], c: f32[n, 9], d: f32[n, 9]";
    for body in [
        "let (x, y) = (abs(a), -b); let (w, z) = (-c, abs(d)); (x * y - 2.0 + a, z * w - 3.0 + d)",
        "let (x, y) = (abs(a), b - 1.0); let (w, z) = (c - 4.0, abs(d)); (sum(x * y, 1), sum(z * w, 1))",
        "let (p, s) = (a @ b.mT, abs(a[:, :1])); let (t, q) = (abs(d[:, :1]), c @ d.mT); (p * s, q * t)",
    ] {
        on.case(parameters, body).symbolic([[5, 7]]).fixed([[33, 70]]).check();
    }
}
