//! The one suite of value tests. Every case is a graph with seeded inputs, whose results on a device are
//! compared with the reference interpreter's. Each device has a module with the same tests.
//!
//! | Variable | Effect |
//! |---|---|
//! | `WAVEFUSE_TEST_REQUIRE=cuda,hip` | These GPUs' tests fail, in place of being ignored, if there is no such GPU |
//! | `WAVEFUSE_TEST_GRAPHS=500` | So many random graphs for each device |
//! | `WAVEFUSE_TEST_SEED=7` | The number of the first random graph |
//! | `WAVEFUSE_TEST_FILE=found.wf` | In place of random graphs, this one, as a failure printed it |
//!
//! `--include-ignored` adds the tests of many GiB, and gives the generic targets every case. A long run on a GPU:
//!
//! ```sh
//! WAVEFUSE_TEST_REQUIRE=cuda WAVEFUSE_TEST_GRAPHS=2000 cargo test --test values -- --exact cuda::random_graphs
//! ```

#[macro_use]
extern crate test_macros;

mod cases;
mod harness;
mod random;

use cases::*;
use harness::Rig;
use test_support::runner::main;
use wavefuse::Placement;

macro_rules! tests {
    ($rig:expr; #[$attribute:meta] $($file:ident: $($case:ident)*;)*) => {$($(
        #[test]
        #[$attribute]
        fn $case() {
            use crate::*;
            $rig.iter().for_each($file::$case);
        }
    )*)*};
}

/// A module for each device. The attributes are for the pitfalls, for one case of each kind of kernel, and for
/// the rest.
macro_rules! suites {
    (#[$pitfalls:meta] #[$kinds:meta] #[$rest:meta] $($name:ident => $rig:expr;)*) => {$(
        mod $name {
            tests! { $rig; #[$pitfalls]
                pitfalls: float_identities integer_division cast_chains extremes_keep_nan sums_of_halves
                    masked_rows empty_and_odd_shapes negative_indices output_over_its_input deep_sharing
                    whole_waves small_gemm;
                large: far_offsets;
                free_sizes: quotients_by_sizes;
            }
            tests! { $rig; #[$kinds]
                elementwise: float_operators fused_multiply_add multiplications_of_bytes multiplications_of_24_bits quotients_of_24_bits bytes_of_signs
                    neither_below_nor_above casts;
                reductions: reduction_types;
                movement: gathers;
                gemms: gemm_types;
                attention: masked_attention;
                random: random_graphs;
            }
            tests! { $rig; #[$rest]
                elementwise: constant_operands chosen_zeros math_functions library_functions integer_operators map_sizes
                    broadcasting;
                reductions: reduction_axes sums_have_one_value softmax_has_one_value
                    reductions_of_many_types row_lengths rows_with_their_own_ends long_reductions arg_extremes negated_extremes
                    softmax_and_norms;
                statistics: one_pass_variance squares_of_equal_elements variance_of_a_large_mean one_pass_softmax cross_entropy sums_over_pairs;
                row_forms: held_rows_of_any_length tiled_rows group_norms_with_channels_last interleaved_rows first_positions
                    both_axes early_outputs batch_norms_in_training;
                teams: scan_tiles teams_over_whole_lines ragged_lines small_teams extremes_of_doubles;
                examples: examples_without_gemms examples_with_gemms;
                neighbours: stencils transposes permutations near_elements;
                movement: views pad_and_concat gathers_by_totals remainders_of_sizes scatters indices_out_of_range outputs_and_weights;
                plain_views: chains_of_views;
                equal_layers: reordered_operands;
                free_sizes: sizes_past_32_bits vectors_in_two_rows shrunk_extents;
                layers: convolutions chained_convolutions pools_and_resizing;
                layouts: copied_operands layers_between_convolutions group_norm_with_channels_last;
                order: scans scan_sizes sorts sort_sizes sorts_on_chip long_sorts sorted_values_alone first_few_in_order selections selections_by_threshold sliced_sorts;
                scatters: histograms exact_scatter_adds scatters_of_slices last_updates_stay indices_that_count_up bad_indices_among_many
                    limbs_of_long_lists short_lists lists_on_chip few_updates_for_many_places scalars_travel_with_their_index;
                windows: depthwise_windows long_windows pooled_windows resized_windows
                    windows_in_small_planes;
                routes: operand_layouts prologues_and_epilogues library_epilogues library_tiles;
                gemms: gemm_sizes gemm_tilings gemm_forms sibling_gemms rewritten_gemms split_depths many_small_matrices;
                gemm_edges: ragged_vectors largest_tiles gemvs_with_shared_loads;
                implicit_gemms: padded_windows halos grouped_convolutions joined_groups;
                transposed: transposed_convolutions phases_of_transposed_convolutions
                    depthwise_transposed_convolutions special_values_of_transposed_convolutions;
                attention: attention_sizes attention_forms causal_attention attention_head_sizes grouped_attention
                    exported_attention attention_with_rising_scores;
                attention_masks: masks_of_positions added_masks keys_that_outweigh_their_mask masks_of_data_spare_reads;
                attention_steps: attention_with_jumping_scores attention_of_the_largest_values
                    attention_with_late_special_logits short_padding_masks joined_masks_are_not_stored
                    causal_attention_of_many_heads;
                decoding: norms_in_gemms fused_scatters attention_of_few_queries;
                launches: fused_launches;
                written_out: division_by_a_root written_out_halves written_out_norm_of_one_element
                    written_out_norm_of_constant_rows written_out_launches;
                contract: written_arithmetic_keeps_its_roundings scales_follow_their_gemm regrouped_gemms_stay_in_range
                    scatter_adds_accumulate_wide products_keep_their_exponent_apart constant_rows_have_no_deviation
                    nearly_constant_rows_keep_their_deviation constant_rows_of_halves_are_normalised_to_zero
                    long_gemms_do_not_drift blocks_take_each_term_once long_attention_does_not_drift;
            }
            tests! { $rig; #[ignore = "it sums 2^32 elements"]
                large: sum_of_over_2_31_elements;
            }
        }
    )*};
}

suites! {
    #[cfg(true)] #[cfg(true)] #[cfg(true)]
    cpu => Some(Rig::open("cpu"));
    cpu_plain => Some(Rig::open("cpu").plain());
    cuda => Rig::gpu("cuda");
    cuda_aliased => Rig::gpu("cuda").map(|rig| rig.placed(Placement::Alias));
    hip => Rig::gpu("hip");
    cuda_wide => Rig::gpu("cuda").map(Rig::wide);
    hip_wide => Rig::gpu("hip").map(Rig::wide);
    hip_aliased => Rig::gpu("hip").map(|rig| rig.placed(Placement::Alias));
}

suites! {
    #[cfg(true)] #[cfg(false)] #[cfg(false)]
    cuda_plain => Rig::gpu("cuda").map(Rig::plain);
    hip_plain => Rig::gpu("hip").map(Rig::plain);
}

mod cpu_kernels {
    tests! { [Rig::open("cpu"), Rig::open("cpu").plain()].map(Rig::without_libraries); #[cfg(true)]
        cascades: equal_terms_do_not_drift runs_take_each_term_once running_totals_never_step_back statistics_span_runs;
    }
}

mod reference {
    tests! { Some(Rig::open("reference")); #[cfg(true)] plain_views: chains_of_views; contract: constant_rows_have_no_deviation; }
}

#[cfg(all(feature = "emulator", feature = "llvm"))]
mod emu {
    use wavefuse_ir::Target;
    use wavefuse_ir::target::Vendor;

    use crate::cases::{large, launches};
    use crate::harness::Rig;

    suites! {
        #[cfg(true)] #[cfg(true)] #[cfg(true)]
        gfx90c => Some(Rig::emulated("gfx90c"));
        gfx942 => Some(Rig::by_every_candidate("gfx942"));
        gfx1032 => Some(Rig::emulated("gfx1032"));
        gfx1152 => Some(Rig::by_every_candidate("gfx1152"));
        gfx1201 => Some(Rig::emulated("gfx1201"));
        gfx942_wide => Some(Rig::by_every_candidate("gfx942").wide());
        gfx1152_wide => Some(Rig::by_every_candidate("gfx1152").wide());
    }

    suites! {
        #[cfg(true)] #[cfg(false)] #[cfg(false)]
        gfx90c_plain => Some(Rig::emulated("gfx90c").plain());
        gfx942_plain => Some(Rig::emulated("gfx942").plain());
        gfx1032_plain => Some(Rig::emulated("gfx1032").plain());
        gfx1152_plain => Some(Rig::emulated("gfx1152").plain());
        gfx1201_plain => Some(Rig::emulated("gfx1201").plain());
    }

    suites! {
        #[ignore = "its chip's own code is nearly the same"] #[cfg(true)] #[ignore = "its chip's own code is nearly the same"]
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
            launches::each_kind_of_kernel(&rig);
        }
    }

    #[test]
    fn symbolic_sizes_cost_a_copy_few_instructions() {
        crate::cases::free_sizes::instructions_of_copies(&Rig::emulated("gfx1152"));
    }

    #[test]
    fn an_apu_sums_12_mib_beside_a_carve_out_of_1() {
        large::sum_beyond_a_carve_out(1);
    }

    #[test]
    #[ignore = "it takes 6 GiB"]
    fn an_apu_sums_6_gib_beside_a_carve_out_of_512_mib() {
        large::sum_beyond_a_carve_out(512);
    }
}
