//! The description of a type for migrations, and the `#[pmo(...)]` attributes that go into it.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Field, Fields, GenericArgument, PathArguments, Type};

/// The body of `Persistent::form`.
pub fn of(input: &DeriveInput) -> syn::Result<TokenStream> {
    let (is_enum, variants) = match &input.data {
        Data::Struct(data) => (false, vec![variant("", &data.fields)?]),
        Data::Enum(data) => {
            let each =
                |it: &syn::Variant| match it.attrs.iter().find(|it| it.path().is_ident("pmo")) {
                    Some(attribute) => Err(syn::Error::new(
                        attribute.span(),
                        "an appended variant needs no attribute",
                    )),
                    None => variant(&it.ident.unraw().to_string(), &it.fields),
                };
            (true, data.variants.iter().map(each).collect::<syn::Result<_>>()?)
        }
        Data::Union(_) => unreachable!("it was refused before"),
    };
    let form = quote!(::pmo::derive::Form::Record {
        layout: <Self as ::pmo::Persistent>::LAYOUT,
        is_enum: #is_enum,
        variants: ::std::vec![#(#variants),*],
    });
    let Some(old) = attribute(&input.attrs, "from", "from = OldType")? else { return Ok(form) };
    let old: Type = syn::parse2(old)?;
    let make = quote_spanned!(old.span()=> <Self as ::pmo::Migrate<#old>>::migrate);
    Ok(quote!(::pmo::derive::Form::Replaced {
        new: #form.into(),
        old: <#old as ::pmo::Persistent>::form().into(),
        make: |__tx, __old, __new| {
            let __value = #make(__tx, ::pmo::derive::load(__old)?)?;
            ::pmo::Persistent::store(&__value, __new);
            ::core::result::Result::Ok(())
        },
    }))
}

fn variant(name: &str, fields: &Fields) -> syn::Result<TokenStream> {
    let fields = fields.iter().map(field).collect::<syn::Result<Vec<_>>>()?;
    Ok(quote!((#name, ::std::vec![#(#fields),*])))
}

fn field(Field { attrs, ident, ty, .. }: &Field) -> syn::Result<TokenStream> {
    let name = ident.as_ref().map_or(String::new(), |name| name.unraw().to_string());
    let none = quote!(::core::option::Option::None);
    let added = attribute(attrs, "added", "added` or `added = function")?.map_or(none.clone(), |make| {
        let default = quote_spanned!(ty.span()=> |_| ::core::result::Result::Ok(<#ty as ::core::default::Default>::default()));
        let make = if make.is_empty() { default } else { make };
        quote!(::core::option::Option::Some(|__tx, _, __new| {
            let __make: fn(&mut ::pmo::Transaction<'_>) -> ::pmo::Result<#ty> = #make;
            ::pmo::Persistent::store(&__make(__tx)?, __new);
            ::core::result::Result::Ok(())
        }))
    });
    let mut named = Vec::new();
    oid_targets(ty, &mut named);
    named.dedup_by_key(|target| target.to_token_stream().to_string());
    let aim = match named[..] {
        [target] => quote!({
            use ::pmo::derive::Aim as _;
            (&::pmo::derive::Probe::<#target>(::core::marker::PhantomData)).target()
        }),
        _ => none,
    };
    let form = quote_spanned!(ty.span()=> <#ty as ::pmo::Persistent>::form());
    Ok(quote!(::pmo::derive::Field { name: #name, form: #form, added: #added, aim: #aim }))
}

/// What follows `#[pmo(word =`, which is nothing in `#[pmo(word)]`.
fn attribute(
    attributes: &[Attribute],
    word: &str,
    usage: &str,
) -> syn::Result<Option<TokenStream>> {
    let parse = |input: ParseStream<'_>| match input.parse()? {
        TokenTree::Ident(found) if found == word => {
            input.parse::<Option<syn::Token![=]>>().and_then(|_| input.parse())
        }
        other => Err(syn::Error::new(other.span(), format!("expected `{usage}`"))),
    };
    let mut ours = attributes.iter().filter(|attribute| attribute.path().is_ident("pmo"));
    match (ours.next(), ours.next()) {
        (_, Some(second)) => {
            Err(syn::Error::new(second.span(), "only one `pmo` attribute may stand here"))
        }
        (first, _) => first.map(|attribute| attribute.parse_args_with(parse)).transpose(),
    }
}

/// Lists each `T` of an `Oid<T>` in `within`.
fn oid_targets<'a>(within: &'a Type, found: &mut Vec<&'a Type>) {
    match within {
        Type::Array(array) => oid_targets(&array.elem, found),
        Type::Group(group) => oid_targets(&group.elem, found),
        Type::Tuple(tuple) => tuple.elems.iter().for_each(|part| oid_targets(part, found)),
        Type::Path(path) => {
            let Some(last) = path.path.segments.last() else { return };
            let PathArguments::AngleBracketed(arguments) = &last.arguments else { return };
            for argument in &arguments.args {
                match argument {
                    GenericArgument::Type(target) if last.ident == "Oid" => found.push(target),
                    GenericArgument::Type(inner) => oid_targets(inner, found),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}
