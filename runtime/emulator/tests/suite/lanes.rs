//! Instructions that move words between lanes.

use emulator_test_support::{FAMILIES, run_on_registers};

/// What a lane that is not written holds.
const KEPT: u32 = 999;

/// Before the body, `v4` is `KEPT`, `v5` the lane's number plus 100, and `v6` four times the number of the
/// lane 33 further on. After it, `v4` must be what `expected` makes of the lane's number.
#[track_caller]
fn check(chip: &str, lanes: u32, body: &str, expected: impl Fn(u32) -> u32) {
    let row = |word: &dyn Fn(u32) -> u32| (0..lanes).map(word).collect::<Vec<_>>();
    let rows = [row(&|_| KEPT), row(&|lane| 100 + lane), row(&|lane| 4 * (lane + 33))];
    assert_eq!(
        run_on_registers(chip, lanes, "", body, &rows)[0],
        row(&expected),
        "{chip}, {lanes} lanes: {body}"
    );
}

#[test]
fn dpp_moves_within_rows_of_16() {
    for (chip, lanes) in FAMILIES {
        let dpp = |control: &str, expected: fn(u32) -> u32| {
            check(chip, lanes, &format!("v_mov_b32 v4, v5 {control}"), expected)
        };
        dpp("quad_perm:[3,3,0,1]", |lane| 100 + lane / 4 * 4 + [3, 3, 0, 1][lane as usize % 4]);
        dpp("row_shl:3", |lane| if lane % 16 < 13 { 103 + lane } else { KEPT });
        dpp("row_shr:3 bound_ctrl:1", |lane| if lane % 16 >= 3 { 97 + lane } else { 0 });
        dpp("row_ror:1", |lane| if lane % 16 == 0 { 115 + lane } else { 99 + lane });
        dpp("row_mirror row_mask:2", |lane| if lane / 16 == 1 { 147 - lane } else { KEPT });
        dpp(
            "row_half_mirror bank_mask:1",
            |lane| if lane % 16 < 4 { 107 + lane / 8 * 8 - lane % 8 } else { KEPT },
        );
    }
}

#[test]
fn gfx9_dpp_crosses_rows() {
    check("gfx942", 64, "v_mov_b32 v4, v5 row_bcast:15", |lane| [KEPT, 115, 131, 147][lane as usize / 16]);
    check("gfx942", 64, "v_mov_b32 v4, v5 row_bcast:31", |lane| if lane < 32 { KEPT } else { 131 });
    check("gfx90c", 64, "v_mov_b32 v4, v5 wave_shr:1", |lane| if lane == 0 { KEPT } else { 99 + lane });
    check("gfx90c", 64, "v_mov_b32 v4, v5 wave_rol:1", |lane| 100 + (lane + 1) % 64);
}

#[test]
fn rdna_dpp_feeds_arithmetic() {
    check("gfx1032", 32, "v_subrev_nc_u32 v4, v5, v4 row_share:2", |lane| KEPT - 102 - lane / 16 * 16);
    check("gfx1152", 32, "v_add_nc_u32 v4, v5, v5 dpp8:[7,6,5,4,3,2,1,0]", |lane| 207 + lane / 8 * 16);
    let even_lanes = "s_mov_b32 exec_lo, 0x55555555\nv_mov_b32 v4, v5 row_xmask:1";
    check("gfx1201", 32, even_lanes, |_| KEPT);
    check("gfx1201", 32, &format!("{even_lanes} fi:1"), |lane| if lane % 2 == 0 { 101 + lane } else { KEPT });
}

#[test]
fn bpermute_spans_a_wave_of_64_except_on_gfx10_and_gfx11() {
    for (chip, lanes) in FAMILIES {
        let group = if matches!(chip, "gfx1032" | "gfx1152") { 32 } else { lanes };
        let further = |lane, distance| 100 + lane / group * group + (lane + distance) % group;
        check(chip, lanes, "ds_bpermute_b32 v4, v6, v5 offset:4", |lane| further(lane, 34));
        check(chip, lanes, "ds_permute_b32 v4, v6, v5", |lane| further(lane, 31));
    }
    check("gfx1152", 32, "s_mov_b32 exec_lo, 3\nds_bpermute_b32 v4, v6, v5", |lane| {
        [101, 0, KEPT][lane.min(2) as usize]
    });
}

#[test]
fn swizzles_follow_their_pattern() {
    for (chip, lanes) in FAMILIES {
        let swizzle = |pattern: &str, expected: fn(u32) -> u32| {
            check(chip, lanes, &format!("ds_swizzle_b32 v4, v5 offset:swizzle({pattern})"), expected);
        };
        swizzle("SWAP,16", |lane| 100 + (lane ^ 16));
        swizzle("BROADCAST,8,5", |lane| 105 + lane / 8 * 8);
        swizzle("QUAD_PERM,1,2,3,0", |lane| 100 + lane / 4 * 4 + (lane + 1) % 4);
    }
}

#[test]
fn permlanes_pick_in_a_row_or_its_neighbour() {
    let rotate = "s_mov_b32 s2, 0x87654321\ns_mov_b32 s3, 0x0fedcba9";
    let next = |lane: u32| 100 + lane / 16 * 16 + (lane + 1) % 16;
    for (chip, lanes) in [("gfx1032", 32), ("gfx1152", 64)] {
        check(chip, lanes, &format!("{rotate}\nv_permlane16_b32 v4, v5, s2, s3"), next);
        check(chip, lanes, &format!("{rotate}\nv_permlanex16_b32 v4, v5, s2, s3"), |lane| next(lane ^ 16));
    }
    check("gfx1152", 64, "v_permlane64_b32 v4, v5", |lane| 100 + (lane ^ 32));
    check("gfx1201", 32, "v_permlanex16_var_b32 v4, v5, v0", |lane| 100 + (lane ^ 16));
    check("gfx950", 64, "v_permlane32_swap_b32 v4, v5", |lane| if lane < 32 { KEPT } else { 68 + lane });
}

#[test]
fn single_lanes_are_read_and_written() {
    for (chip, lanes) in FAMILIES {
        check(chip, lanes, "v_readlane_b32 s2, v5, 30\nv_writelane_b32 v4, s2, 7", |lane| {
            if lane == 7 { 130 } else { KEPT }
        });
        let first_of_some =
            "s_mov_b32 exec_lo, 0x30\nv_readfirstlane_b32 s2, v5\ns_mov_b32 exec_lo, -1\nv_mov_b32 v4, s2";
        check(chip, lanes, first_of_some, |_| 104);
        check(chip, lanes, "v_mbcnt_lo_u32_b32 v4, -1, 0\nv_mbcnt_hi_u32_b32 v4, -1, v4", |lane| lane);
    }
}

#[test]
fn paired_operations_read_before_they_write() {
    check("gfx1152", 32, "v_dual_mov_b32 v5, v6 :: v_dual_mov_b32 v4, v5", |lane| 100 + lane);
    check("gfx942", 64, "v_swap_b32 v5, v4", |lane| 100 + lane);
    check("gfx942", 64, "v_pk_mov_b32 v[4:5], v[4:5], v[4:5] op_sel:[1,0]\nv_sub_u32 v4, v5, v4", |lane| {
        KEPT - 100 - lane
    });
}
