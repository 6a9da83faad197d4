//! Tables of the functions of C libraries that are loaded at run time.

/// Declares `Api`, which has a field for each function.
macro_rules! function_table {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case, reason = "the names are the library's")]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Api {
            /// The table, or the name of a function that is missing.
            ///
            /// # Safety
            /// `resolve` must give the library's functions, which must stay loaded.
            pub(crate) unsafe fn fill(resolve: $crate::hip::Resolver<'_>) -> std::result::Result<Self, &'static str> {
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
