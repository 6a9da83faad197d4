//! C libraries that are loaded at run time: tables of their functions, and objects that a handle stands for.

use std::ffi::c_void;

use crate::device::Resource;
use crate::error::{Result, RuntimeError};

/// Gives the address of a function that a library exports.
pub type Resolver<'a> = &'a dyn Fn(&str) -> Option<*const c_void>;

/// Declares `Api`, which has a field for each function.
macro_rules! function_table {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case, dead_code, reason = "the functions and their names are the library's")]
        pub(crate) struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Api {
            /// The table, or the name of a function that is missing.
            ///
            /// # Safety
            /// `resolve` must give the library's functions, which must stay loaded.
            pub(crate) unsafe fn fill(resolve: $crate::device::Resolver<'_>) -> std::result::Result<Self, &'static str> {
                Ok(Self {$($name: {
                    let address = resolve(stringify!($name)).ok_or(stringify!($name))?;
                    // SAFETY: the caller promises the function of this name, which has this type.
                    unsafe { std::mem::transmute::<*const std::ffi::c_void, unsafe extern "C" fn($($argument),*) -> $result>(address) }
                },)*})
            }
        }
    };
}
pub(crate) use function_table;

pub fn check(call: &'static str, status: i32) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(RuntimeError::Driver { call, cause: format!("status {status}") }) }
}

/// Calls a function of a table, whose status is 0 on success. It is as unsafe as that function.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $crate::device::foreign::check(stringify!($name), ($api.$name)($($argument),*))
    };
}
pub(crate) use call;

/// Takes charge of the handle that `create` puts into its argument.
///
/// # Safety
/// `destroy` must be the function that ends such an object.
pub unsafe fn own(
    destroy: unsafe extern "C" fn(u64) -> i32,
    create: impl FnOnce(&mut u64) -> Result<()>,
) -> Result<Resource> {
    let mut handle = 0;
    create(&mut handle)?;
    // SAFETY: the caller's promise, and it is called once.
    Ok(Resource::new(handle, move || _ = unsafe { destroy(handle) }))
}

/// # Safety
/// `setter` must be the function that sets such an object's attributes, and the attribute must be a `T`.
pub unsafe fn set<T>(
    setter: unsafe extern "C" fn(u64, u32, *const c_void, usize) -> i32,
    object: &Resource,
    attribute: u32,
    value: T,
) -> Result<()> {
    // SAFETY: the caller's promise. The value is copied.
    check("setting an attribute", unsafe {
        setter(object.handle, attribute, (&raw const value).cast(), size_of::<T>())
    })
}
