//! Reads the CSV files in which PyTorch's TunableOp keeps the best ROCm solution of each GEMM.
//!
//! Its shapes are column-major, so its A is our right operand, and its m our n. A solution's number holds
//! only for the build of the library that the file's validators name.

use std::collections::BTreeMap;

use wavefuse_ir::DType;

use super::table::Imported;
use crate::blas::{MatrixLayout, Problem};

const OPERATORS: [(&str, bool); 3] =
    [("gemmtunableop", false), ("gemmstridedbatchedtunableop", false), ("gemmandbiastunableop", true)];
const TYPES: [(&str, DType); 4] =
    [("half", DType::F16), ("bfloat16", DType::BF16), ("float", DType::F32), ("double", DType::F64)];

/// What a file holds.
#[derive(Debug, Default, PartialEq)]
pub struct Import {
    /// Each with the [`name`] of its problem.
    pub(super) solutions: Vec<(String, Imported)>,
    /// How many rows are of no use to us, by reason.
    pub skipped: BTreeMap<String, usize>,
}

/// What a problem's imported solutions are found by. TunableOp knows no batch strides.
pub fn name(problem: &Problem) -> String {
    let Problem { dtype, result_dtype, batch, m, n, k, left, right, has_bias, .. } = problem;
    let letters = String::from_iter([left, right].map(|layout| if layout.is_transposed { 't' } else { 'n' }));
    let result = if result_dtype == dtype { String::new() } else { format!(" as {result_dtype}") };
    let bias = if *has_bias { " +bias" } else { "" };
    format!(
        "{dtype} batch={batch} m={m} n={n} k={k} lda={} ldb={} {letters}{bias}{result}",
        left.leading, right.leading
    )
}

impl Import {
    /// Reads a file's bytes, or says which line is wrong and why.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        wavefuse_ir::files::refuse_pointer(bytes)?;
        let text = wavefuse_ir::text::decode(bytes)?;
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(text.as_bytes());
        let (mut validators, mut rows) = (BTreeMap::new(), Vec::new());
        for record in reader.records() {
            let record = record.map_err(|error| error.to_string())?;
            let line = record.position().map_or(0, csv::Position::line);
            let fields = Vec::from_iter(record.iter().map(str::to_ascii_lowercase));
            match &Vec::from_iter(fields.iter().map(String::as_str))[..] {
                all if all.iter().all(|field| field.is_empty()) => {}
                ["validator", key, value, ..] => {
                    if validators.insert(key.to_string(), value.to_string()).is_some_and(|old| old != *value)
                    {
                        return Err(format!(
                            "line {line}: {} has two values; import each file by itself",
                            &record[1]
                        ));
                    }
                }
                [operator, shape, solution, ..] if operator.contains("tunableop") && !solution.is_empty() => {
                    rows.push((line, [operator, shape, solution].map(|field| field.to_string())));
                }
                _ => {
                    return Err(format!(
                        "line {line} is not TunableOp's `operator,shape,solution` or a validator, with commas"
                    ));
                }
            }
        }
        if validators.is_empty() {
            return Err("it has no `Validator` lines, which tell the libraries that it holds for".into());
        }
        let chip = validators.get("gcn_arch_name").and_then(|name| name.split(':').next());
        let mut import = Import::default();
        for (line, [operator, shape, solution]) in rows {
            let problem =
                problem(&operator, &shape).map_err(|()| format!("line {line}: `{shape}` is no shape"))?;
            match problem.and_then(|problem| Ok((name(&problem), imported(&solution, chip, &validators)?))) {
                Ok(found) => import.solutions.push(found),
                Err(reason) => *import.skipped.entry(reason).or_default() += 1,
            }
        }
        Ok(import)
    }

    /// How many solutions it has.
    pub fn count(&self) -> usize {
        self.solutions.len()
    }
}

/// The problem of a row such as `gemmtunableop_half_tn` and `tn_3072_64_768_ld_768_768_3072`, or else why
/// we never pose it. The outer error is for a shape that cannot be read.
fn problem(operator: &str, shape: &str) -> Result<Result<Problem, String>, ()> {
    let mut words = operator.split('_');
    let (kind, type_name) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let has_bias = OPERATORS.iter().find(|(name, _)| *name == kind);
    let (Some(&(_, has_bias)), Some(&(_, dtype))) =
        (has_bias, TYPES.iter().find(|(name, _)| *name == type_name))
    else {
        return Ok(Err("wavefuse has no such operator or type".into()));
    };
    let number = |word: &str| word.parse::<u32>().map(u64::from).map_err(drop);
    let [letters @ ("nn" | "nt" | "tn" | "tt"), n, m, k, ref rest @ ..] =
        Vec::from_iter(shape.split('_'))[..]
    else {
        return Err(());
    };
    let ([n, m, k], transposed) =
        ([number(n)?, number(m)?, number(k)?], [letters.starts_with('t'), letters.ends_with('t')]);
    let (batch, rest) = if let ["b", batch, rest @ ..] = rest { (number(batch)?, rest) } else { (1, rest) };
    let leading = match rest {
        [] => [if transposed[0] { k } else { n }, if transposed[1] { m } else { k }, n],
        ["ld", a, b, c] => [number(a)?, number(b)?, number(c)?],
        _ => return Err(()),
    };
    if leading[2] != n {
        return Ok(Err("wavefuse's results have no gaps between rows".into()));
    }
    let [right, left] = [0, 1].map(|at| MatrixLayout {
        is_transposed: transposed[at],
        leading: leading[at],
        batch_stride: 0,
        offset: 0,
    });
    Ok(Ok(Problem { dtype, result_dtype: dtype, batch, m, n, k, left, right, has_bias, activation: None }))
}

/// A solution such as `gemm_rocblas_-7` or `gemm_hipblaslt_tn_1219`, or else why it is of no use.
fn imported(
    solution: &str,
    chip: Option<&str>,
    validators: &BTreeMap<String, String>,
) -> Result<Imported, String> {
    let (provider, index) = match Vec::from_iter(solution.split('_'))[..] {
        ["default"] => return Err("PyTorch's default was the fastest".into()),
        ["gemm", provider @ ("rocblas" | "hipblaslt"), .., index] => (provider, index.parse::<i32>().ok()),
        _ => ("", None),
    };
    let index = index.ok_or("the solution is not named as one of rocBLAS or hipBLASLt")?;
    let validator = format!("{provider}_version");
    let build = validators
        .get(&validator)
        .ok_or(format!("the file has no validator {}", validator.to_uppercase()))?;
    Ok(Imported {
        chip: chip.map(Into::into),
        provider: provider.into(),
        build: build.clone(),
        solution: index.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "Validator,PT_VERSION,2.9.1
Validator,HIPBLASLT_VERSION,1000-b4e5042b
Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-
Validator,ROCBLAS_VERSION,4.3.0.8ebd6c11
GemmTunableOp_BFloat16_TN,tn_3072_64_768_ld_768_1024_3072,Gemm_Rocblas_-7,0.02
GemmTunableOp_float_NT,nt_20_30_40,Gemm_Hipblaslt_NT_1219
GemmStridedBatchedTunableOp_Half_NN,nn_64_128_32_B_12_ld_64_32_64,Gemm_Rocblas_5,0.1
GemmAndBiasTunableOp_Half_TN,tn_8_1_16_ld_16_16_8,Gemm_Hipblaslt_6,0.1
GemmTunableOp_Half_TN,tn_8_2_16_ld_16_16_8,Default,0.1
ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_BFloat16_TN,tn_8_2_16_ld_16_16_8_rw_0_bias_None,Gemm_Hipblaslt_9,0.1
";

    #[test]
    fn shapes_become_row_major() {
        let import = Import::parse(FILE.as_bytes()).unwrap();
        let lines = import.solutions.iter().map(|(problem, Imported { chip, provider, build, solution })| {
            format!("{problem}: {provider} {build} {solution} on {}", chip.as_deref().unwrap())
        });
        let expected = [
            "bf16 batch=1 m=64 n=3072 k=768 lda=1024 ldb=768 nt: rocblas 4.3.0.8ebd6c11 -7 on gfx942",
            "f32 batch=1 m=30 n=20 k=40 lda=30 ldb=20 tn: hipblaslt 1000-b4e5042b 1219 on gfx942",
            "f16 batch=12 m=128 n=64 k=32 lda=32 ldb=64 nn: rocblas 4.3.0.8ebd6c11 5 on gfx942",
            "f16 batch=1 m=1 n=8 k=16 lda=16 ldb=16 nt +bias: hipblaslt 1000-b4e5042b 6 on gfx942",
        ];
        assert_eq!(Vec::from_iter(lines), expected);
        assert_eq!(Vec::from_iter(import.skipped.into_values()), [1, 1]);
    }

    #[test]
    fn a_file_that_an_editor_saved_reads_the_same() {
        let quoted = FILE.lines().map(|line| format!("\"{}\",\n", line.replace(',', "\",\"")));
        let saved = [
            format!("\u{feff}{}", FILE.replace('\n', "\r\n")),
            FILE.to_uppercase().replace('\n', "\n\n  \n,,,\n"),
            FILE.replace(',', " , ").trim_end().into(),
            quoted.collect(),
        ];
        saved.iter().for_each(|text| {
            assert_eq!(Import::parse(text.as_bytes()), Import::parse(FILE.as_bytes()), "{text}")
        });
    }

    #[test]
    fn a_mistake_is_named() {
        let utf16 = Vec::from_iter(FILE.encode_utf16().flat_map(u16::to_le_bytes));
        for (bytes, expected) in [
            (FILE.replace("nt_20_30_40", "nt_20_30").into_bytes(), "line 6: `nt_20_30` is no shape"),
            (FILE.replace(',', ";").into(), "line 1 is not TunableOp's"),
            (
                format!("{FILE}Validator,ROCBLAS_VERSION,5\n").into(),
                "line 11: ROCBLAS_VERSION has two values",
            ),
            (Vec::new(), "no `Validator` lines"),
            (utf16, "UTF-16"),
        ] {
            let message = Import::parse(&bytes).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
