//! The functions under HIP's names: by look-up, and as the exports of a shared library.

use std::ffi::c_void;

macro_rules! table {
    ($($name:ident = $module:ident::$function:ident,)*) => {
        $(pub use super::$module::$function as $name;)*

        pub(crate) const NAMES: &[&str] = &[$(stringify!($name)),*];

        pub(crate) fn symbol(name: &str) -> Option<*const c_void> {
            match name {
                $(stringify!($name) => Some($name as _),)*
                _ => None,
            }
        }

        /// Makes the calling crate, a `cdylib`, export HIP's functions.
        #[macro_export]
        macro_rules! export_hip {
            () => { ::wavefuse_emulator::export!(table: $($name)*); };
        }
    };
}

table! {
    hipInit = devices::init,
    hipRuntimeGetVersion = devices::runtime_get_version,
    hipGetDeviceCount = devices::get_device_count,
    hipSetDevice = devices::set_device,
    hipGetDevice = devices::get_device,
    hipGetDevicePropertiesR0600 = devices::get_device_properties,
    hipDeviceGetAttribute = devices::device_get_attribute,
    hipDeviceGetPCIBusId = devices::device_get_pci_bus_id,
    hipDeviceSynchronize = streams::device_synchronize,
    hipGetErrorName = status::get_error_name,
    hipGetErrorString = status::get_error_string,
    hipGetLastError = status::get_last_error,
    hipModuleLoadData = modules::module_load_data,
    hipModuleGetFunction = modules::module_get_function,
    hipModuleUnload = modules::module_unload,
    hipModuleLaunchKernel = modules::module_launch_kernel,
    hipMemGetInfo = memory::mem_get_info,
    hipMalloc = memory::malloc,
    hipFree = memory::free,
    hipHostMalloc = memory::host_malloc,
    hipHostFree = memory::host_free,
    hipHostRegister = registration::host_register,
    hipHostGetDevicePointer = registration::host_get_device_pointer,
    hipHostUnregister = registration::host_unregister,
    hipMemcpyAsync = memory::memcpy_async,
    hipMemset = memory::memset,
    hipMemsetAsync = memory::memset_async,
    hipStreamCreateWithFlags = streams::stream_create_with_flags,
    hipStreamSynchronize = streams::stream_synchronize,
    hipStreamDestroy = streams::stream_destroy,
    hipEventCreateWithFlags = streams::event_create_with_flags,
    hipEventRecord = streams::event_record,
    hipEventSynchronize = streams::event_synchronize,
    hipEventElapsedTime = streams::event_elapsed_time,
    hipEventDestroy = streams::event_destroy,
    hipStreamBeginCapture = captures::stream_begin_capture,
    hipStreamEndCapture = captures::stream_end_capture,
    hipStreamIsCapturing = captures::stream_is_capturing,
    hipThreadExchangeStreamCaptureMode = captures::thread_exchange_stream_capture_mode,
    hipGraphCreate = graphs::graph_create,
    hipGraphAddKernelNode = graphs::graph_add_kernel_node,
    hipGraphInstantiate = graphs::graph_instantiate,
    hipGraphLaunch = graphs::graph_launch,
    hipGraphExecDestroy = graphs::graph_exec_destroy,
    hipGraphDestroy = graphs::graph_destroy,
    emulatorQueueWork = stand_ins::queue_work,
    emulatorBufferBytes = stand_ins::buffer_bytes,
    emulatorReach = stand_ins::reach,
}
