//! Opens the invisible groups that `macro_rules!` puts round fragments such as `$body:block`, so
//! that the parsers see the tokens as if they had been written by hand.
//!
//! rustc ignores an invisible group once a macro has taken apart the tokens around it, and `$n * 2`
//! would then be 3 for `1 + 1`. So a fragment that needs its grouping gets parentheses, and what
//! we do not read is never taken apart: the bodies of functions, and the arguments of macros.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use syn::{Expr, Type};

/// Opens the fragments in a list of items. The braces that hold an item's body are left whole.
pub(crate) fn open_items(items: TokenStream) -> TokenStream {
    open_within(items, true)
}

/// Opens the fragments at every depth.
pub(crate) fn open(tokens: TokenStream) -> TokenStream {
    open_within(tokens, false)
}

/// Whether the tokens start with a fragment.
pub(crate) fn is_fragment(tokens: &TokenStream) -> bool {
    let first = tokens.clone().into_iter().next();
    matches!(first, Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::None)
}

fn open_within(tokens: TokenStream, keep_bodies: bool) -> TokenStream {
    let mut output: Vec<TokenTree> = Vec::new();
    let mut open_angles = 0_usize;
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let TokenTree::Group(group) = &token else {
            match punct(Some(&token)) {
                Some('<') => open_angles += 1,
                Some('>') if punct(output.last()) != Some('-') => {
                    open_angles = open_angles.saturating_sub(1);
                }
                Some(';') => open_angles = 0,
                _ => {}
            }
            output.push(token);
            continue;
        };
        let is_receiver = punct(tokens.peek()) == Some('.');
        // Braces between angle brackets hold a const argument.
        let may_be_body = keep_bodies && open_angles == 0;
        match (group.delimiter(), output.as_slice()) {
            (Delimiter::None, _) if needs_parentheses(group, is_receiver) => {
                let mut visible = Group::new(Delimiter::Parenthesis, open(group.stream()));
                // As generated code, they are passed over by the lint on needless parentheses.
                visible.set_span(group.span().resolved_at(Span::call_site()));
                output.push(visible.into());
            }
            (Delimiter::None, _) => output.extend(open_within(group.stream(), may_be_body)),
            (Delimiter::Brace, _) if may_be_body => output.push(token),
            (_, [.., TokenTree::Ident(_), TokenTree::Punct(it)]) if it.as_char() == '!' => {
                output.push(token);
            }
            (Delimiter::Bracket, [.., TokenTree::Punct(it)]) if it.as_char() == '#' => {
                output.push(refill(group, open_attribute(group.stream())));
            }
            _ => output.push(refill(group, open(group.stream()))),
        }
    }
    output.into_iter().collect()
}

/// Leaves the attribute's arguments whole, since a fragment among them may hold a comma.
fn open_attribute(tokens: TokenStream) -> TokenStream {
    let open_token = |token: TokenTree| match token {
        TokenTree::Group(it) if it.delimiter() == Delimiter::None => open_attribute(it.stream()),
        other => other.into(),
    };
    tokens.into_iter().flat_map(open_token).collect()
}

/// Whether the tokens beside a fragment could bind more tightly than those within it.
fn needs_parentheses(fragment: &Group, is_receiver: bool) -> bool {
    match syn::parse2(fragment.stream()) {
        Ok(Expr::Binary(_) | Expr::Cast(_) | Expr::Closure(_) | Expr::Range(_)) => true,
        Ok(Expr::Unary(_) | Expr::Reference(_)) => is_receiver,
        Ok(_) => false,
        Err(_) => matches!(
            syn::parse2(fragment.stream()),
            Ok(Type::TraitObject(it)) if it.dyn_token.is_some() && it.bounds.len() > 1
        ),
    }
}

fn punct(token: Option<&TokenTree>) -> Option<char> {
    if let TokenTree::Punct(punct) = token? { Some(punct.as_char()) } else { None }
}

fn refill(group: &Group, tokens: TokenStream) -> TokenTree {
    let mut refilled = Group::new(group.delimiter(), tokens);
    refilled.set_span(group.span());
    refilled.into()
}
