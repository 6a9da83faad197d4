//! The `#[test]` attribute for `test_support::runner`, whose documentation says how to use it.

use proc_macro::TokenStream;
use quote::quote;
use syn::{ItemFn, Meta, parse_macro_input};

/// Registers a function as a test. Like the built-in attribute, it honours `#[ignore = "reason"]`.
#[proc_macro_attribute]
pub fn test(_arguments: TokenStream, item: TokenStream) -> TokenStream {
    let mut function = parse_macro_input!(item as ItemFn);
    let ignore = function.attrs.extract_if(.., |attribute| attribute.path().is_ident("ignore")).last();
    let why_ignored = match ignore.map(|attribute| attribute.meta) {
        None => quote!(None),
        Some(Meta::NameValue(pair)) => {
            let reason = pair.value;
            quote!(Some(#reason))
        }
        Some(bare) => {
            return syn::Error::new_spanned(bare, "write `#[ignore = \"reason\"]`")
                .into_compile_error()
                .into();
        }
    };
    let name = &function.sig.ident;
    quote! {
        #function
        ::test_support::runner::submit! {
            ::test_support::runner::Test {
                path: concat!(module_path!(), "::", stringify!(#name)),
                why_ignored: #why_ignored,
                run: || ::std::process::Termination::report(#name()),
            }
        }
    }
    .into()
}
