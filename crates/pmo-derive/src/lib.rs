//! `#[derive(Persistent)]`, which the `pmo` crate exports and documents.
//!
//! A struct is stored as its fields in order. An enum is stored as a 16-bit variant number and
//! that variant's fields, padded to the longest variant.

mod form;
mod stored;

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Fields, parse_macro_input, parse_quote};

/// Makes a struct or enum of `Persistent` fields `Persistent`.
#[proc_macro_derive(Persistent, attributes(pmo))]
pub fn derive(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Makes a `#[repr(C)]` struct of `Stored` fields `Stored`.
#[proc_macro_derive(Stored)]
pub fn derive_stored(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    stored::expand(parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// The code for one struct or variant.
struct Shape {
    pattern: TokenStream,
    size: TokenStream,
    layout: TokenStream,
    store: TokenStream,
    load: TokenStream,
    owned: TokenStream,
    fields: TokenStream,
}

fn shape(path: TokenStream, name: &str, fields: &Fields) -> Shape {
    let members: Vec<_> = fields.members().collect();
    let bindings: Vec<_> = (0..fields.len()).map(|index| format_ident!("__field{index}")).collect();
    let names = fields
        .iter()
        .map(|field| field.ident.as_ref().map_or(String::new(), |name| name.unraw().to_string()));
    // With the field's span, the compiler points at a field that cannot be stored.
    let types: Vec<_> = fields
        .iter()
        .map(|syn::Field { ty, .. }| quote_spanned!(ty.span()=> <#ty as ::pmo::Persistent>))
        .collect();
    Shape {
        pattern: quote!(#path { #(#members: #bindings),* }),
        size: quote!(0 #(+ #types::SIZE)*),
        layout: quote!(::pmo::derive::layout(#name, &[#(::pmo::derive::layout(#names, &[#types::LAYOUT])),*])),
        store: quote!(#(#types::store(#bindings, ::pmo::derive::next_mut(&mut __bytes, #types::SIZE));)*),
        load: quote!(#path { #(#members: #types::load(::pmo::derive::next(&mut __bytes, #types::SIZE))?),* }),
        owned: quote!(#(#types::owned(#bindings, __owned);)*),
        fields: quote!(#(#types::fields(__next, __fields); __next += #types::SIZE;)*),
    }
}

fn expand(mut input: DeriveInput) -> syn::Result<TokenStream> {
    let (shapes, is_enum): (Vec<_>, _) = match &input.data {
        Data::Struct(data) => (vec![shape(quote!(Self), "", &data.fields)], false),
        Data::Enum(data) if (1..=1 << 16).contains(&data.variants.len()) => {
            let variant = |syn::Variant { ident, fields, .. }: &_| {
                shape(quote!(Self::#ident), &ident.unraw().to_string(), fields)
            };
            (data.variants.iter().map(variant).collect(), true)
        }
        Data::Enum(_) => {
            return Err(syn::Error::new(
                input.ident.span(),
                "a stored enum needs 1 to 65536 variants",
            ));
        }
        Data::Union(_) => {
            return Err(syn::Error::new(
                input.ident.span(),
                "a union cannot be stored; use an enum",
            ));
        }
    };
    let column = |pick: fn(&Shape) -> &TokenStream| shapes.iter().map(pick).collect::<Vec<_>>();
    let (patterns, sizes, layouts) =
        (column(|it| &it.pattern), column(|it| &it.size), column(|it| &it.layout));
    let (stores, loads, owneds) =
        (column(|it| &it.store), column(|it| &it.load), column(|it| &it.owned));
    let numbers: Vec<u16> = (0..=u16::MAX).take(shapes.len()).collect();
    let number_size = if is_enum { size_of::<u16>() } else { 0 };
    let fields = shapes.iter().zip(&numbers).map(|(Shape { fields, .. }, number)| {
        let fields = quote!(let mut __next = __at + #number_size; #fields);
        if is_enum {
            quote!(__fields.variant(__at, #number, |__fields| { #fields });)
        } else {
            fields
        }
    });

    let form = form::of(&input)?;
    input
        .generics
        .type_params_mut()
        .for_each(|parameter| parameter.bounds.push(parse_quote!(::pmo::Persistent)));
    let (name, (parameters, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::pmo::Persistent for #name #arguments #bounds {
            const SIZE: usize = #number_size + ::pmo::derive::largest(&[#(#sizes),*]);
            const LAYOUT: u64 = ::pmo::derive::layout("", &[#(#layouts),*]);

            fn store(&self, mut __bytes: &mut [u8]) {
                let __number = ::pmo::derive::next_mut(&mut __bytes, #number_size);
                match self {
                    #(#patterns => {
                        __number.copy_from_slice(&#numbers.to_le_bytes()[..#number_size]);
                        #stores
                    })*
                }
            }

            fn load(mut __bytes: &[u8]) -> ::core::option::Option<Self> {
                let mut __number = [0; 2];
                __number[..#number_size].copy_from_slice(::pmo::derive::next(&mut __bytes, #number_size));
                match u16::from_le_bytes(__number) {
                    #(#numbers => ::core::option::Option::Some(#loads),)*
                    _ => ::core::option::Option::None,
                }
            }

            fn owned(&self, __owned: &mut ::pmo::Owned) {
                match self {
                    #(#patterns => { #owneds })*
                }
            }

            #[allow(unused_assignments, unused_mut)]
            fn fields(__at: usize, __fields: &mut ::pmo::pool::Fields) {
                #(#fields)*
            }

            fn form() -> ::pmo::derive::Form {
                #form
            }
        }
    })
}
