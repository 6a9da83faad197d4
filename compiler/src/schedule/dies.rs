//! Keeps neighbouring workgroups on one die, on a chip that has [several](wavefuse_ir::Target::dies) (XCD remapping).
//!
//! The dies take workgroups in turn, so neighbours that read the same data would each bring it to another cache. Here
//! each die gets a run of consecutive positions. With 10 workgroups on 4 dies:
//!
//! ```text
//!   workgroup   0 1 2 3 4 5 6 7 8 9
//!   die         0 1 2 3 0 1 2 3 0 1
//!   position    0 3 6 8 1 4 7 9 2 5
//! ```
//!
//! Each position is taken once, whichever die a workgroup really gets. So only speed depends on the hardware's order.

use wavefuse_ir::Expr;
use wavefuse_ir::index::{element_count, unflatten};

use super::{Launch, Writer};

impl Writer<'_> {
    /// As [`Self::launch`], for workgroups that take equally long and share data with their neighbours.
    pub fn launch_by_die<const N: usize>(
        self,
        extents: [&Expr; N],
        body: impl FnOnce(&mut Self, [Expr; N]),
    ) -> Launch {
        let (dies, shape) = (self.code.target().dies(), extents.map(Expr::clone));
        let count = element_count(&shape);
        if dies.high() == 1 || count.high() <= dies.low() || self.fused.is_fallback() {
            return self.launch(extents, body);
        }
        self.launch([&count], |writer, [workgroup]| {
            let turn = writer.named(&(&workgroup / &dies), &count);
            let die = writer.named(&(&workgroup - &turn * &dies), &dies.high().into());
            // The first dies have one workgroup more, if the count is no multiple.
            let run_start = &die * (&count / &dies) + die.minimum(&count % &dies);
            let index = unflatten(&writer.named(&(run_start + turn), &count), &shape);
            let index = std::array::from_fn(|axis| writer.named(&index[axis], &shape[axis]));
            body(writer, index);
        })
    }
}
