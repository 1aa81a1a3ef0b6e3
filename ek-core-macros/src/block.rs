//! An impl block whose function bodies are left as tokens. A slip in one body is then rustc's to
//! report, once, and the rest of the block still expands.

use proc_macro2::{Group, TokenStream};
use quote::{ToTokens, quote};
use syn::parse::discouraged::Speculative;
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, ImplItem, ItemImpl, Signature, Token, Visibility};

pub(crate) struct Block {
    /// The block with nothing in it.
    pub(crate) header: ItemImpl,
    inner_attrs: Vec<Attribute>,
    braces: Group,
    pub(crate) items: Vec<Item>,
}

pub(crate) enum Item {
    Function(Box<Function>),
    Other(Vec<Attribute>, TokenStream),
}

pub(crate) struct Function {
    pub(crate) attrs: Vec<Attribute>,
    pub(crate) vis: Visibility,
    pub(crate) sig: Signature,
    body: Group,
}

impl Block {
    /// `None` if the item is not an impl block.
    pub(crate) fn parse(item: TokenStream) -> Option<syn::Result<Self>> {
        let mut tokens: Vec<_> = item.into_iter().collect();
        let proc_macro2::TokenTree::Group(braces) = tokens.pop()? else { return None };
        let header = syn::parse2(quote!(#(#tokens)* {})).ok()?;
        let contents = |input: ParseStream<'_>| {
            let inner_attrs = Attribute::parse_inner(input)?;
            let mut items = Vec::new();
            while !input.is_empty() {
                items.push(input.parse()?);
            }
            Ok((inner_attrs, items))
        };
        let parsed = syn::parse::Parser::parse2(contents, braces.stream());
        Some(parsed.map(|(inner_attrs, items)| Self { header, inner_attrs, braces, items }))
    }
}

impl Parse for Item {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let attrs = Attribute::parse_outer(input)?;
        let ahead = input.fork();
        if let (Ok(vis), Ok(sig)) = (ahead.parse(), ahead.parse())
            && !ahead.peek(Token![;])
        {
            let body = ahead.parse()?;
            input.advance_to(&ahead);
            return Ok(Self::Function(Box::new(Function { attrs, vis, sig, body })));
        }
        Ok(Self::Other(attrs, input.parse::<ImplItem>()?.into_token_stream()))
    }
}

impl ToTokens for Block {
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
            Self::Function(function) => {
                let Function { attrs, vis, sig, body } = &**function;
                quote!(#(#attrs)* #vis #sig #body)
            }
            Self::Other(attrs, item) => quote!(#(#attrs)* #item),
        });
    }
}
