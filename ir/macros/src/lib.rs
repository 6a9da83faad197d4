//! The `graph!` macro. It checks a block with the real shape inference, and declares a Rust function for
//! each graph, which builds it again from the block's text when it is called.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use wavefuse_lang::{Export, Module};

/// Declares graph functions.
///
/// Each `fn name(..)` whose parameters are tensors becomes a Rust function `name() -> Graph`. With type
/// parameters it takes a `DType` for each, and returns a `Result`, as not every type may suit it.
#[proc_macro]
pub fn graph(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    Module::new(input.into())
        .and_then(|module| expand(&module))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

fn expand(module: &Module) -> syn::Result<TokenStream> {
    let ((text, lines), path) = (module.text(), module.path());
    let block = quote!(#text, #path, &[#(#lines),*]);
    module.exports().map(|export| declaration(&export, &block)).collect()
}

/// `block` has the arguments that give the block's text, and where it stands.
fn declaration(export: &Export, block: &TokenStream) -> syn::Result<TokenStream> {
    let Export { name, span, visibility, docs, type_parameters } = export;
    let visibility: syn::Visibility = syn::parse_str(visibility)?;
    let mut function: Ident = syn::parse_str(name)
        .or_else(|_| syn::parse_str(&format!("r#{name}")))
        .map_err(|_| syn::Error::new(*span, format!("`{name}` cannot name a Rust function")))?;
    function.set_span(*span);
    let dtypes: Vec<Ident> = type_parameters
        .iter()
        .map(|name| Ident::new(&format!("dtype_{name}").to_lowercase(), Span::mixed_site()))
        .collect();

    let built = quote!(::wavefuse::Graph::from_macro(#block, #name, &[#(#dtypes),*]));
    let (result, body) = match dtypes.is_empty() {
        true => (quote!(::wavefuse::Graph), quote!(#built.expect("the macro has built this graph before"))),
        false => (quote!(::core::result::Result<::wavefuse::Graph, ::wavefuse::Error>), built),
    };
    // A function that only other graph functions call looks unused to rustc.
    Ok(quote! {
        #(#[doc = #docs])*
        #[allow(dead_code)]
        #visibility fn #function(#(#dtypes: ::wavefuse::DType),*) -> #result {
            #body
        }
    })
}
