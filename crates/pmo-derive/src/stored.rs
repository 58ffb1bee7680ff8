//! `#[derive(Stored)]`, for structs that live in place in a root of the `nvthreads` crate.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, parse_quote};

pub fn expand(mut input: DeriveInput) -> syn::Result<TokenStream> {
    let refuse = |why| Err(syn::Error::new(input.ident.span(), why));
    let Data::Struct(data) = &input.data else {
        return refuse("only a struct can be `Stored`: any bytes must be a valid value");
    };
    let is_c = |attribute: &syn::Attribute| {
        let list = attribute.meta.require_list().ok().filter(|list| list.path.is_ident("repr"));
        list.is_some_and(|list| {
            list.tokens
                .clone()
                .into_iter()
                .any(|word| ["C", "transparent"].contains(&&*word.to_string()))
        })
    };
    if !input.attrs.iter().any(is_c) {
        return refuse(
            "a `Stored` struct needs `#[repr(C)]`, or another compiler may lay it out otherwise",
        );
    }
    let fields = data.fields.iter().zip(data.fields.members()).map(|(field, member)| {
        let name = field.ident.as_ref().map_or(String::new(), |name| name.unraw().to_string());
        // With the field's span, the compiler points at a field that cannot be stored.
        let ty = &field.ty;
        let layout = quote_spanned!(ty.span()=> <#ty as ::nvthreads::Stored>::LAYOUT);
        quote!(::nvthreads::fingerprint(#name, &[#layout, ::core::mem::offset_of!(Self, #member) as u64]))
    });
    let fields: Vec<_> = fields.collect();
    let types = data.fields.iter().map(|field| &field.ty);
    let changes = quote!(0 #(| <#types as ::nvthreads::Stored>::CHANGES)*);
    input
        .generics
        .type_params_mut()
        .for_each(|parameter| parameter.bounds.push(parse_quote!(::nvthreads::Stored)));
    let (name, (parameters, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #parameters ::nvthreads::Stored for #name #arguments #bounds {
            const LAYOUT: u64 = ::nvthreads::fingerprint("struct", &[#(#fields),*]);
            const CHANGES: u8 = #changes;
        }
    })
}
