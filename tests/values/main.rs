//! The one suite of value tests. Every case is a graph with seeded inputs, whose results on a device are
//! compared with the reference interpreter's. Each device has a module with the same tests.
//!
//! | Variable | Effect |
//! |---|---|
//! | `WAVEFUSE_TEST_REQUIRE=cuda,hip` | These GPUs' tests fail, and do not skip, if there is no such GPU |
//! | `WAVEFUSE_TEST_GRAPHS=500` | So many random graphs for each device |
//! | `WAVEFUSE_TEST_SEED=7` | The number of the first random graph |

mod cases;
mod harness;

use harness::Rig;
use wavefuse::Placement;

macro_rules! tests {
    ($rig:expr; $($file:ident: $($case:ident)*;)*) => {$($(
        #[test]
        fn $case() {
            if let Some(rig) = $rig {
                crate::cases::$file::$case(&rig);
            }
        }
    )*)*};
}

macro_rules! suites {
    ($($name:ident => $rig:expr;)*) => {$(
        mod $name {
            use super::*;

            tests! { $rig;
                elementwise: float_operators constant_operands math_functions library_functions integer_operators casts
                    map_sizes broadcasting;
                reductions: reduction_types reduction_axes row_lengths long_reductions arg_extremes
                    negated_extremes softmax_and_norms;
                statistics: one_pass_variance variance_of_a_large_mean one_pass_softmax cross_entropy sums_over_pairs;
                examples: examples_without_products examples_with_products;
                neighbours: stencils transposes near_elements;
                movement: views pad_and_concat gathers scatters indices_out_of_range outputs_and_weights;
                layers: convolutions chained_convolutions pools_and_resizing;
                order: scans scan_sizes sorts sort_sizes;
                routes: operand_layouts prologues_and_epilogues library_epilogues library_tiles;
                products: product_types product_sizes product_tilings product_forms sibling_products
                    rewritten_products;
                attention: attention_sizes attention_forms masked_attention;
                pitfalls: float_identities integer_division cast_chains extremes_and_sums empty_and_odd_shapes
                    negative_indices deep_sharing;
                decoding: norms_in_products fused_scatters attention_of_few_queries;
                launches: fused_launches;
                random: random_graphs;
            }
        }
    )*};
}

suites! {
    cpu => Some(Rig::open("cpu"));
    cpu_plain => Some(Rig::open("cpu").plain());
    cuda => Rig::gpu("cuda");
    cuda_aliased => Rig::gpu("cuda").map(|rig| rig.placed(Placement::Alias));
    hip => Rig::gpu("hip");
}

#[cfg(all(feature = "emulator", feature = "llvm"))]
mod emu {
    use wavefuse_ir::Target;
    use wavefuse_ir::target::Vendor;

    use super::{Placement, Rig};

    suites! {
        gfx90c => Some(Rig::emulated("gfx90c"));
        gfx942 => Some(Rig::emulated("gfx942"));
        gfx1032 => Some(Rig::emulated("gfx1032"));
        gfx1152 => Some(Rig::emulated("gfx1152"));
        gfx1201 => Some(Rig::emulated("gfx1201"));
        gfx9_generic => Some(Rig::generic_on("gfx90c"));
        gfx9_4_generic => Some(Rig::generic_on("gfx942"));
        gfx10_3_generic_aliased => Some(Rig::generic_on("gfx1032").placed(Placement::Alias));
        gfx11_generic_aliased => Some(Rig::generic_on("gfx1152").placed(Placement::Alias));
        gfx12_generic => Some(Rig::generic_on("gfx1201"));
    }

    #[test]
    fn every_amd_target_runs_each_kind_of_kernel() {
        for target in Target::ALL.iter().filter(|target| target.vendor == Vendor::Amd) {
            let rig = match Target::ALL.iter().find(|chip| chip.generic == Some(target.name)) {
                Some(member) => Rig::generic_on(member.name),
                None => Rig::emulated(target.name),
            };
            crate::cases::launches::each_kind_of_kernel(&rig);
        }
    }
}
