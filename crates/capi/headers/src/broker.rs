//! The macros that the calls of the webMethods Broker client API are written in.

use quote::{ToTokens, quote};
use syn::{Field, File, Item, ItemFn, ReturnType, Token, parse::ParseStream, parse_quote};

/// A source in which `calls!` and `family!` are written out as empty exports.
pub fn expand(source: &str) -> syn::Result<String> {
    let (mut text, mut twins) = (String::new(), String::new());
    for item in syn::parse_file(source)?.items {
        match item {
            Item::Macro(call) if call.mac.path.is_ident("family") => {
                text += &call.mac.parse_body_with(family)?;
            }
            Item::Macro(call) if call.mac.path.is_ident("calls") => {
                for item in call.mac.parse_body::<File>()?.items {
                    let function = syn::parse2(item.into_token_stream())?;
                    text += &export(&function);
                    twins += &twin(function)?;
                }
            }
            other => text += &other.into_token_stream().to_string(),
        }
    }
    Ok(text + &twins)
}

fn export(function: &ItemFn) -> String {
    let (attributes, mut signature) = (&function.attrs, function.sig.clone());
    if matches!(signature.output, ReturnType::Default) {
        signature.output = parse_quote!(-> BrokerError);
    }
    quote!(#(#attributes)* #[unsafe(no_mangle)] pub extern "C" #signature {}).to_string()
}

/// Gives nothing for a function that has no twin.
fn twin(mut function: ItemFn) -> syn::Result<String> {
    let Some(mark) = function.attrs.pop_if(|last| last.path().is_ident("twin")) else {
        return Ok(String::new());
    };
    let comment = format!(" As {}.", function.sig.ident);
    function.attrs = vec![parse_quote!(#[doc = #comment])];
    function.sig.ident = mark.parse_args()?;
    function.sig.inputs[0] = parse_quote!(tx: BrokerTxClient);
    Ok(export(&function))
}

fn family(input: ParseStream) -> syn::Result<String> {
    let each: ItemFn = input.parse()?;
    let rows = input.parse_terminated(Field::parse_named, Token![,])?;
    let member = |row: Field| {
        let Field {
            attrs, ident, ty, ..
        } = row;
        let tokens = each.sig.inputs.to_token_stream().into_iter();
        let parameters = tokens.map(|token| match token.to_string() == "T" {
            true => ty.to_token_stream(),
            false => token.into(),
        });
        export(&parse_quote!(#(#attrs)* fn #ident(#(#parameters)*) {}))
    };
    Ok(rows.into_iter().map(member).collect())
}
