//! An impl block or a trait whose function bodies are left as tokens. A slip in one body is then rustc's to
//! report, once, and the rest of the block still expands.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::discouraged::Speculative;
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, ImplItem, ItemImpl, Signature, Token, Visibility};

use crate::fragments;

pub(crate) struct Block<Header = ItemImpl> {
    /// The block with nothing in it.
    pub(crate) header: Header,
    inner_attrs: Vec<Attribute>,
    braces: Group,
    pub(crate) items: Vec<Item>,
}

pub(crate) enum Item {
    Function(Box<Function>),
    Other(Vec<Attribute>, TokenStream),
}

#[derive(Clone)]
pub(crate) struct Function {
    pub(crate) attrs: Vec<Attribute>,
    pub(crate) vis: Visibility,
    pub(crate) sig: Signature,
    /// Its braces, or the `;` that stands for them.
    pub(crate) body: TokenTree,
}

impl<Header: Parse> Block<Header> {
    /// `None` if the item is of another kind.
    pub(crate) fn parse(item: TokenStream) -> Option<syn::Result<Self>> {
        let mut tokens: Vec<_> = fragments::open_items(item).into_iter().collect();
        let TokenTree::Group(braces) = tokens.pop()? else { return None };
        let header = syn::parse2(quote!(#(#tokens)* {})).ok()?;
        let contents = |input: ParseStream<'_>| {
            let inner_attrs = Attribute::parse_inner(input)?;
            let mut items = Vec::new();
            while !input.is_empty() {
                items.push(input.parse()?);
            }
            Ok((inner_attrs, items))
        };
        let parsed = syn::parse::Parser::parse2(contents, fragments::open_items(braces.stream()));
        Some(parsed.map(|(inner_attrs, items)| Self { header, inner_attrs, braces, items }))
    }
}

impl Parse for Item {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let attrs = Attribute::parse_outer(input)?;
        let ahead = input.fork();
        if let (Ok(vis), Ok(sig)) = (ahead.parse(), ahead.parse()) {
            let body = ahead.parse()?;
            input.advance_to(&ahead);
            return Ok(Self::Function(Box::new(Function { attrs, vis, sig, body })));
        }
        let ahead = input.fork();
        if ahead.parse::<Visibility>().is_ok() && ahead.peek(Token![const]) {
            return Ok(Self::Other(attrs, constant(input)?));
        }
        Ok(Self::Other(attrs, input.parse::<ImplItem>()?.into_token_stream()))
    }
}

/// A constant is left as tokens too, so that the fragments in its value keep their meaning.
fn constant(input: ParseStream<'_>) -> syn::Result<TokenStream> {
    let mut tokens = TokenStream::new();
    while !input.peek(Token![;]) {
        input.parse::<TokenTree>()?.to_tokens(&mut tokens);
    }
    input.parse::<Token![;]>()?.to_tokens(&mut tokens);
    Ok(tokens)
}

impl<Header: ToTokens> ToTokens for Block<Header> {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let mut header: Vec<_> = self.header.to_token_stream().into_iter().collect();
        header.pop();
        let inner_attrs = &self.inner_attrs;
        let items = &self.items;
        let mut braces = Group::new(self.braces.delimiter(), quote!(#(#inner_attrs)* #(#items)*));
        braces.set_span(self.braces.span());
        tokens.extend(quote!(#(#header)* #braces));
    }
}

impl ToTokens for Item {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Function(function) => function.to_token_stream(),
            Self::Other(attrs, item) => quote!(#(#attrs)* #item),
        });
    }
}

impl ToTokens for Function {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { attrs, vis, sig, body } = self;
        tokens.extend(quote!(#(#attrs)* #vis #sig #body));
    }
}
