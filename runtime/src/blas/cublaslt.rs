//! cuBLASLt, if the dynamic linker finds it.
//!
//! The constants and structures are cudarc's. Its loader is not used, since it does not know CUDA 13's file
//! and panics where a function is missing.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use cudarc::cublaslt::sys::cublasLtMatmulAlgoConfigAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{
    cublasComputeType_t, cublasLtEpilogue_t, cublasLtReductionScheme_t, cudaDataType_t,
};
use libloading::Library;
use wavefuse_ir::DType;
use wavefuse_ir::program::Activation;

use super::{Addresses, BlasMatrix, Call, Libraries, MatrixLayout, Problem, Provider, Search};
use crate::device::Resource;
use crate::device::cuda::Cuda;
use crate::device::foreign::{call, check, function_table, own, set};
use crate::error::{Result, RuntimeError};
use crate::lock;

const FILES: [&str; 3] = ["libcublasLt.so.13", "libcublasLt.so.12", "libcublasLt.so"];
/// What NVIDIA recommends from Hopper on. A solution takes only what it needs of it.
const MAX_WORKSPACE_BYTES: u64 = 32 << 20;
const MAX_SOLUTIONS: usize = 64;
/// What a program's buffers are known to start at.
const BUFFER_ALIGNMENT: u64 = 16;

/// `cublasLtMatmulHeuristicResult_t`, with its status as a number, since each release may add some.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Heuristic {
    algorithm: [u64; 8],
    workspace_bytes: u64,
    status: i32,
    unused: [i32; 5],
}

const _: () =
    assert!(size_of::<Heuristic>() == size_of::<cudarc::cublaslt::sys::cublasLtMatmulHeuristicResult_t>());

function_table! {
    cublasLtGetVersion() -> usize;
    cublasLtCreate(*mut u64) -> i32;
    cublasLtDestroy(u64) -> i32;
    cublasLtMatmulDescCreate(*mut u64, u32, u32) -> i32;
    cublasLtMatmulDescSetAttribute(u64, u32, *const c_void, usize) -> i32;
    cublasLtMatmulDescDestroy(u64) -> i32;
    cublasLtMatrixLayoutCreate(*mut u64, u32, u64, u64, u64) -> i32;
    cublasLtMatrixLayoutSetAttribute(u64, u32, *const c_void, usize) -> i32;
    cublasLtMatrixLayoutDestroy(u64) -> i32;
    cublasLtMatmulPreferenceCreate(*mut u64) -> i32;
    cublasLtMatmulPreferenceSetAttribute(u64, u32, *const c_void, usize) -> i32;
    cublasLtMatmulPreferenceDestroy(u64) -> i32;
    cublasLtMatmulAlgoGetHeuristic(u64, u64, u64, u64, u64, u64, u64, i32, *mut Heuristic, *mut i32) -> i32;
    cublasLtMatmulAlgoConfigGetAttribute(*const [u64; 8], u32, *mut u32, usize, *mut usize) -> i32;
    cublasLtMatmul(
        u64, u64, *const u64, u64, u64, u64, u64, *const u64, u64, u64, u64, u64, *const [u64; 8], u64, u64, u64
    ) -> i32;
}

/// cuBLASLt on this GPU, if it is installed.
pub fn providers(cuda: &Arc<Cuda>) -> Libraries {
    // SAFETY: a library of this name is cuBLASLt, whose initialisers are sound.
    let Some(library) = FILES.iter().find_map(|file| unsafe { Library::new(*file) }.ok()) else {
        return Libraries::default();
    };
    // It registers exit handlers, so it is never unloaded.
    let library = std::mem::ManuallyDrop::new(library);
    // SAFETY: as above, and the handle is made in the device's context.
    let open = || unsafe {
        let missing = |name| RuntimeError::Unavailable(format!("it has no function `{name}`"));
        let api = Api::fill(&|name| Some(*library.get(name).ok()?)).map_err(missing)?;
        cuda.activate()?;
        let handle = own(api.cublasLtDestroy, |handle| call!(api, cublasLtCreate(handle)))?;
        Ok::<_, RuntimeError>(CublasLt(Arc::new(Context { api, handle, cuda: cuda.clone() })))
    };
    match open() {
        Ok(provider) => Libraries { providers: vec![Box::new(provider)], ..Libraries::default() },
        Err(error) => {
            Libraries { notes: vec![format!("cuBLASLt is not used: {error}")], ..Libraries::default() }
        }
    }
}

struct Context {
    api: Api,
    /// Threads and streams may share it. It is dropped before the device.
    handle: Resource,
    cuda: Arc<Cuda>,
}

struct CublasLt(Arc<Context>);

impl Provider for CublasLt {
    fn name(&self) -> &'static str {
        "cublaslt"
    }

    fn build(&self) -> String {
        // SAFETY: it takes nothing.
        unsafe { (self.0.api.cublasLtGetVersion)() }.to_string()
    }

    fn solutions(&self, problem: &Problem, search: Search) -> Result<Vec<String>> {
        let found = Matmul::new(&self.0, problem)?.heuristics(problem, search)?;
        Ok(found.iter().map(|heuristic| self.0.name_of(heuristic)).collect())
    }

    /// Only the heuristic heeds alignment and the ban on atomics, so a solution is looked up in its answer.
    fn prepare(&self, problem: &Problem, solution: &str) -> Result<Box<dyn Call>> {
        let matmul = Matmul::new(&self.0, problem)?;
        for search in [Search::FirstChoice, Search::All] {
            if let Some(chosen) =
                matmul.heuristics(problem, search)?.into_iter().find(|it| self.0.name_of(it) == solution)
            {
                return Ok(Box::new(Matmul { chosen, ..matmul }));
            }
        }
        Err(RuntimeError::Unavailable(format!("cuBLASLt does not offer {solution} for this GEMM")))
    }
}

impl Context {
    /// The settings that make up an algorithm, joined by dots.
    fn name_of(&self, heuristic: &Heuristic) -> String {
        let settings = [
            (CUBLASLT_ALGO_CONFIG_ID, 4),
            (CUBLASLT_ALGO_CONFIG_TILE_ID, 4),
            (CUBLASLT_ALGO_CONFIG_STAGES_ID, 4),
            (CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 4),
            (CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, 4),
            (CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 4),
            (CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, 2),
            (CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2),
        ];
        let read = |(setting, bytes)| {
            let (mut value, mut written) = (0, 0);
            let get = self.api.cublasLtMatmulAlgoConfigGetAttribute;
            // SAFETY: `value` has room for the setting. One that this release lacks stays 0.
            unsafe { get(&heuristic.algorithm, setting as u32, &mut value, bytes, &mut written) };
            value.to_string()
        };
        settings.map(read).join(".")
    }
}

struct Matmul {
    /// Each call writes the address of its bias into this descriptor.
    descriptor: Mutex<Resource>,
    layouts: [Resource; 3],
    /// The bits of 1 in the type of the sums.
    one: u64,
    chosen: Heuristic,
    context: Arc<Context>,
}

fn data_type(dtype: DType) -> u32 {
    use cudaDataType_t::*;
    (match dtype {
        DType::F16 => CUDA_R_16F,
        DType::BF16 => CUDA_R_16BF,
        DType::F32 => CUDA_R_32F,
        DType::F64 => CUDA_R_64F,
        DType::I8 => CUDA_R_8I,
        _ => CUDA_R_32I,
    }) as u32
}

impl Matmul {
    fn new(context: &Arc<Context>, problem: &Problem) -> Result<Self> {
        use cublasComputeType_t::*;
        use cublasLtEpilogue_t::*;
        let (api, sums, [a, b, d]) = (&context.api, problem.dtype.widened(), problem.column_major());
        let compute = match sums {
            DType::F32 => CUBLAS_COMPUTE_32F,
            DType::F64 => CUBLAS_COMPUTE_64F,
            _ => CUBLAS_COMPUTE_32I,
        };
        let epilogue = match (problem.has_bias, problem.activation) {
            (false, None) => CUBLASLT_EPILOGUE_DEFAULT,
            (true, None) => CUBLASLT_EPILOGUE_BIAS,
            (false, Some(Activation::GeluTanh)) => CUBLASLT_EPILOGUE_GELU,
            (true, Some(Activation::GeluTanh)) => CUBLASLT_EPILOGUE_GELU_BIAS,
        };
        let batch = i32::try_from(problem.batch)
            .map_err(|_| RuntimeError::Unavailable("the batch is too large for cuBLASLt".into()))?;
        // SAFETY: each object is made, set and ended by the functions for its kind, with its attributes' types.
        unsafe {
            let layout = |matrix: BlasMatrix, dtype| {
                let layout = own(api.cublasLtMatrixLayoutDestroy, |layout| {
                    call!(
                        api,
                        cublasLtMatrixLayoutCreate(
                            layout,
                            data_type(dtype),
                            matrix.rows,
                            matrix.columns,
                            matrix.leading
                        )
                    )
                })?;
                let setter = api.cublasLtMatrixLayoutSetAttribute;
                if batch > 1 {
                    set(setter, &layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT as u32, batch)?;
                    set(
                        setter,
                        &layout,
                        CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET as u32,
                        matrix.batch_stride,
                    )?;
                }
                Ok::<_, RuntimeError>(layout)
            };
            let descriptor = own(api.cublasLtMatmulDescDestroy, |descriptor| {
                call!(api, cublasLtMatmulDescCreate(descriptor, compute as u32, data_type(sums)))
            })?;
            for (attribute, value) in [
                (CUBLASLT_MATMUL_DESC_TRANSA, u32::from(a.is_transposed)),
                (CUBLASLT_MATMUL_DESC_TRANSB, u32::from(b.is_transposed)),
                (CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue as u32),
            ] {
                set(api.cublasLtMatmulDescSetAttribute, &descriptor, attribute as u32, value)?;
            }
            Ok(Self {
                descriptor: Mutex::new(descriptor),
                layouts: [
                    layout(a, problem.dtype)?,
                    layout(b, problem.dtype)?,
                    layout(d, problem.result_dtype)?,
                ],
                one: wavefuse_ir::Scalar::one(sums).bits(),
                chosen: Heuristic::default(),
                context: context.clone(),
            })
        }
    }

    /// The algorithms that suit the problem, the likeliest first.
    fn heuristics(&self, problem: &Problem, search: Search) -> Result<Vec<Heuristic>> {
        let Context { api, handle, cuda } = &*self.context;
        let alignment = |layout: MatrixLayout| {
            1 << ((layout.offset * problem.dtype.bytes() as u64) | BUFFER_ALIGNMENT).trailing_zeros()
        };
        let wanted = if search == Search::All { MAX_SOLUTIONS } else { 1 };
        let (mut found, mut count) = (vec![Heuristic::default(); wanted], 0);
        let [a, b, d] = self.layouts.each_ref().map(|layout| layout.handle);
        cuda.activate()?;
        // SAFETY: the objects are alive, the attributes have these types, and `found` has room.
        let status = unsafe {
            let preference = own(api.cublasLtMatmulPreferenceDestroy, |preference| {
                call!(api, cublasLtMatmulPreferenceCreate(preference))
            })?;
            let setter = api.cublasLtMatmulPreferenceSetAttribute;
            set(setter, &preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES as u32, MAX_WORKSPACE_BYTES)?;
            // The other reduction schemes of split-K round the partial sums to the result's type.
            let in_order = cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
            for (attribute, value) in [
                (CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, in_order),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(problem.right)),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(problem.left)),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, BUFFER_ALIGNMENT as u32),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, BUFFER_ALIGNMENT as u32),
            ] {
                set(setter, &preference, attribute as u32, value)?;
            }
            let (descriptor, results) = (lock(&self.descriptor).handle, found.as_mut_ptr());
            let ask = api.cublasLtMatmulAlgoGetHeuristic;
            ask(handle.handle, descriptor, a, b, d, d, preference.handle, wanted as i32, results, &mut count)
        };
        // A status other than success only means that cuBLASLt does not take these types or sizes.
        found.truncate(if status == 0 { count as usize } else { 0 });
        found.retain(|heuristic| heuristic.status == 0);
        Ok(found)
    }
}

impl Call for Matmul {
    fn workspace_bytes(&self) -> u64 {
        self.chosen.workspace_bytes
    }

    unsafe fn queue(&self, stream: &Resource, at: &Addresses) -> Result<()> {
        let (Context { api, handle, cuda }, descriptor) = (&*self.context, lock(&self.descriptor));
        let [a, b, d] = self.layouts.each_ref().map(|layout| layout.handle);
        let Heuristic { algorithm, workspace_bytes, .. } = &self.chosen;
        cuda.activate()?;
        // SAFETY: the caller's promise. The factors are read at once, from their low bytes if they have four.
        unsafe {
            if at.bias != 0 {
                set(
                    api.cublasLtMatmulDescSetAttribute,
                    &descriptor,
                    CUBLASLT_MATMUL_DESC_BIAS_POINTER as u32,
                    at.bias,
                )?;
            }
            #[rustfmt::skip]
            let status = (api.cublasLtMatmul)(
                handle.handle, descriptor.handle, &self.one, at.right, a, at.left, b, &0, at.result, d, at.result, d,
                algorithm, at.workspace, *workspace_bytes, stream.handle,
            );
            check("cublasLtMatmul", status)
        }
    }
}
