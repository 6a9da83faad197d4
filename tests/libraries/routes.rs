//! Who gets a product, when a library is slow or wrong at one shape, or is replaced.

use std::fs;

use wavefuse::DType::BF16;

use crate::fixture::{LIBRARIES, Rocm};

/// Has three products, with 8, 16 and 24 columns. The last has an odd number of rows.
fn rocm() -> Rocm {
    let rocm = Rocm::new();
    let inputs: [(_, _, &[_]); 6] = [
        ("a", BF16, &[4, 8]),
        ("b", BF16, &[8, 8]),
        ("c", BF16, &[4, 16]),
        ("d", BF16, &[16, 16]),
        ("e", BF16, &[3, 24]),
        ("f", BF16, &[24, 24]),
    ];
    rocm.model(&inputs, "(a @ b, c @ d, e @ f)");
    rocm
}

#[track_caller]
fn routes(rocm: &Rocm, options: &str) -> Vec<String> {
    rocm.run_model(options, &[]).1.into_values().collect()
}

#[test]
fn a_library_that_collapses_at_one_shape_loses_that_shape_and_keeps_the_others() {
    let rocm = rocm();
    rocm.install("hipblaslt", &["FAULT=COLLAPSES", "ONLY_M=16"]).install("rocblas", &["TIME_NS=400"]);
    let (first, chosen) = rocm.run_model("", &[]);
    assert_eq!(
        Vec::from_iter(chosen.values()),
        ["hipblaslt default", "rocblas default", "hipblaslt default"]
    );
    let is_collapsed = |line: &&String| line.starts_with("hipBLASLt product") && line.contains("m=16");
    assert!((1..=2).contains(&first.own.iter().filter(is_collapsed).count()), "{:#?}", first.own);

    // The table has the answer, so each product is now worked out once.
    let (second, again) = rocm.run_model("", &[]);
    assert_eq!(again, chosen);
    assert_eq!(second.own.iter().filter(|line| line.contains(" product ")).count(), 3);

    // Alone, it loses that shape to our kernel.
    let alone = rocm.run_model("", &[("WAVEFUSE_ROCBLAS_LIBRARY", "none")]).1;
    assert_eq!(Vec::from_iter(alone.values()), ["hipblaslt default", "ours", "hipblaslt default"]);
}

#[test]
fn a_library_that_is_wrong_at_one_shape_loses_that_shape_however_fast_it_is() {
    for (library, _) in LIBRARIES {
        let (rocm, default) = (rocm(), format!("{library} default"));
        rocm.install(library, &["FAULT=WRONG", "ONLY_M=16"]);
        assert_eq!(routes(&rocm, ""), [&default, "ours", &default]);
    }
}

#[test]
fn tuning_finds_the_best_solutions_and_a_new_version_retires_them() {
    for (library, old, new) in [
        ("rocblas", [-13, -13, -12], [-113, -113, -112]),
        ("hipblaslt", [7002, 7002, 7001], [7102, 7102, 7101]),
    ] {
        let (rocm, named) = (rocm(), |indexes: [i32; 3]| indexes.map(|index| format!("{library} {index}")));
        rocm.install(library, &[]).run(&mut rocm.wavefuse("tune model.wf --device hip"));
        assert_eq!(routes(&rocm, "--tuning table"), named(old));

        // The new build has other indexes, and calling an old one would be a misuse.
        let (run, chosen) = rocm.install(library, &["PATCH=1"]).run_model("", &[]);
        assert_eq!(Vec::from_iter(chosen.into_values()), vec![format!("{library} default"); 3]);
        assert_eq!(run.trials(), 1);
        assert!(run.errors.contains("stale"), "{}", run.errors);
        rocm.run(&mut rocm.wavefuse("tune model.wf --device hip"));
        assert_eq!(routes(&rocm, "--tuning table"), named(new));

        // So do other kernels under the same version.
        fs::write(rocm.kernels(library), "from elsewhere").unwrap();
        assert_ne!(routes(&rocm, "--tuning table"), named(new));
    }
}

#[test]
fn solutions_that_pytorch_found_are_used_if_they_suit_the_product() {
    let rocm = rocm();
    rocm.install("rocblas", &[]).install("hipblaslt", &[]);
    // The last needs an even number of rows.
    let results = "Validator,ROCBLAS_VERSION,5.1.0.standin
Validator,HIPBLASLT_VERSION,100100-standin
Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-
GemmTunableOp_BFloat16_NN,nn_8_4_8_ld_8_8_8,Gemm_Rocblas_-12,0.01
GemmTunableOp_BFloat16_NN,nn_16_4_16_ld_16_16_16,Gemm_Hipblaslt_7002,0.01
GemmTunableOp_BFloat16_NN,nn_24_3_24_ld_24_24_24,Gemm_Hipblaslt_7002,0.01
";
    fs::write(rocm.path("results.csv"), results).unwrap();
    rocm.run(&mut rocm.wavefuse("tune results.csv --device hip"));
    assert_eq!(routes(&rocm, "--tuning table"), ["rocblas -12", "hipblaslt 7002", "ours"]);
}
